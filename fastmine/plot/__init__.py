"""What all pictures share. Each family draws its own, in a module named `plot`."""

from fastmine.core.extras import require

require("matplotlib", "plot")
