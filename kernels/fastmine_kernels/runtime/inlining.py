"""A way to keep a helper out of its callers."""

from typing import Any

from numba.core import types
from numba.extending import intrinsic


@intrinsic
def never_inline(typing: Any) -> Any:
    """For the helper that calls this. LLVM would compile a copy at each call, however long, if it takes many arrays."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.function.attributes.add("noinline")

    return types.none(), emit
