"""What the learners that keep a sparse matrix sparse take for one."""

from typing import Any

from scipy import sparse


def is_sparse_matrix(X: Any) -> bool:
    """Whether it is a SciPy matrix of real numbers, with rows and columns. Encoding names the fault of any other."""
    return sparse.issparse(X) and X.ndim == 2 and all(X.shape) and X.dtype.kind in "fiub"
