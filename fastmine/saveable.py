"""The mark of a class that may stand in a model file."""

from typing import Any, ClassVar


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
        """Raises ValueError unless the parts fit together well enough to hand to a kernel. Called after loading."""
