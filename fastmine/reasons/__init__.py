"""Shapley values of trees and their ensembles: as numbers, in words and as a picture."""
