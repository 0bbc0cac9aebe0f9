"""Gradient boosting on binned rows. `layout.py` defines the arrays that the other modules work on."""
