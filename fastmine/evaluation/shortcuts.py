"""The two ways in which a model of fastmine's can spare `evaluate` from refitting it for each fold.

Both must give what refitting would. A subclass may fit differently, so it has one only if it defines the method itself.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeGuard

import numpy as np

from fastmine.base import is_ours
from fastmine.table import Table


class SharesFoldWork(Protocol):
    def _fold_fitter(self, table: Table, y: Any) -> Callable[[np.ndarray], Any]:
        """Of an unfitted model: does once the work that all folds share.

        Returns a function from distinct rows to a copy that is fitted to them.
        """


class LeavesOneOut(Protocol):
    def _leave_one_out(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """Of a model fitted to all rows: each row's prediction by the model of the others.

        The second array is a mask of the rows that need a refit after all. None means that all rows do.
        """


def shares_fold_work(model: Any) -> TypeGuard[SharesFoldWork]:
    return is_ours(model) and SharesFoldWork._fold_fitter.__name__ in vars(type(model))


def leaves_one_out(model: Any) -> TypeGuard[LeavesOneOut]:
    return is_ours(model) and LeavesOneOut._leave_one_out.__name__ in vars(type(model))
