"""The mark of a class that may stand in a model file."""

from typing import Any, ClassVar

import numpy as np


class Saveable:
    """An estimator, or a dataclass that estimators hold. Model files know it by its class name, which must stay.

    A dataclass is rebuilt from its fields, and an estimator from its parameters and its attributes that end in "_".
    """

    registry: ClassVar[dict[str, type]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.partition(".")[0] == "fastmine":
            namesake = Saveable.registry.get(cls.__name__, cls)
            if namesake.__module__ != cls.__module__:
                raise TypeError(f"Model files already know a {cls.__name__}, in {namesake.__module__}.")
            Saveable.registry[cls.__name__] = cls

    def check_state(self) -> None:
        """Raises ValueError unless the parts fit together well enough to hand to a kernel.

        It is called after loading, once each part is known to have the type that the class annotates it with.
        """


def has_form(array: Any, dtype: Any, *shape: int) -> bool:
    return isinstance(array, np.ndarray) and (array.dtype, array.shape) == (dtype, shape)


def all_within(values: np.ndarray, least: Any, limit: Any) -> bool:
    """Whether all lie from `least` up to, but not at, `limit`. NaN does not."""
    return bool(((least <= values) & (values < limit)).all())
