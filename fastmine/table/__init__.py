"""Raw tables, targets and weights, checked and turned into numbers."""

from fastmine.table.encoding import encode, encode_like
from fastmine.table.schema import Column, Schema
from fastmine.table.table import Table
from fastmine.table.targets import encode_labels, encode_values, encode_weights

__all__ = ["Column", "Schema", "Table", "encode", "encode_labels", "encode_like", "encode_values", "encode_weights"]
