"""Ensembles: samples and weights of rows, and the equations of many model trees."""
