"""Bagging, random forests and boosting, over any learner."""
