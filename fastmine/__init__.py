"""Exact, readable and fast classification and numeric prediction.

Every public name is imported on first use, so that importing the package costs nothing. `__init__.pyi` lists them.
"""

import lazy_loader

__version__ = "0.4.0"

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = sorted(set(_names) - {"datasets", "forecast", "genetic", "linear", "metrics", "reference"})
