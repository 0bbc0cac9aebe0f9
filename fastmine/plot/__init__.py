"""The pictures behind every `plot()`, a module for each kind. Only this package imports matplotlib."""

from fastmine.extras import require

require("matplotlib", "plot")
