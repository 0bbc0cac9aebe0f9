"""How a model of fastmine's can spare `evaluate` from refitting it to leave each row out.

It must give what refitting would. A subclass may fit differently, so it counts only if it defines the method itself.
"""

from typing import Any, Protocol, TypeGuard

import numpy as np

from fastmine.base import is_ours


class LeavesOneOut(Protocol):
    def _leave_one_out(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """Of a model fitted to all rows: each row's prediction by the model of the others.

        The second array is a mask of the rows that need a refit after all. None means that all rows do.
        """


def leaves_one_out(model: Any) -> TypeGuard[LeavesOneOut]:
    return is_ours(model) and LeavesOneOut._leave_one_out.__name__ in vars(type(model))
