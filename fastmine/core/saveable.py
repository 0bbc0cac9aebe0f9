"""The mark of a class that may stand in a model file."""

from typing import Any, ClassVar

import numpy as np


class RetiredPart(dict[str, Any]):
    """The fields of a saved dataclass that no longer exists."""


class Saveable:
    """An estimator, or a dataclass that estimators hold.

    A dataclass is rebuilt from its fields, and an estimator from its parameters and its attributes that end in "_".
    Model files know both by tags, which never change, so that the code's own names are free to:

        class Members(Saveable, tag="Committee", field_tags={"weights": "votes"}): ...

    A dataclass must state its `tag`. That of an estimator is its public name. A field or fitted attribute is its own
    tag, unless `field_tags`, which subclasses inherit, gives it another.

    If a dataclass is dropped, its owner lists its tag and fields in `retired_parts`. Old files then give the owner a
    `RetiredPart` in its place, which `migrate_state` converts.
    """

    registry: ClassVar[dict[str, type["Saveable"]]] = {}  # by tag
    retired: ClassVar[dict[str, tuple[str, ...]]] = {}  # the fields, by tag
    file_tag: ClassVar[str]
    field_tags: ClassVar[dict[str, str]] = {}

    def __init_subclass__(
        cls,
        tag: str | None = None,
        field_tags: dict[str, str] | None = None,
        retired_parts: dict[str, tuple[str, ...]] | None = None,
        **options: Any,
    ) -> None:
        super().__init_subclass__(**options)
        inherited = [base.field_tags for base in cls.__bases__ if issubclass(base, Saveable)]
        cls.file_tag = tag or cls.__name__
        cls.field_tags = {name: stored for tags in [*inherited, field_tags or {}] for name, stored in tags.items()}
        if cls.__module__.partition(".")[0] == "fastmine":
            namesake = Saveable.registry.get(cls.file_tag, cls)
            if namesake.__module__ != cls.__module__:
                raise TypeError(f"Model files already know a {cls.file_tag}, in {namesake.__module__}.")
            Saveable.registry[cls.file_tag] = cls
            Saveable.retired.update(retired_parts or {})

    @classmethod
    def migrate_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """The arguments to build it from, given those in a file. It can tell an earlier release by what they lack."""
        return fields

    def migrate_state(self) -> None:
        """Converts what an earlier release saved. It is called after loading, before any part has been checked."""

    def check_state(self) -> None:
        """Raises ValueError unless the parts fit together well enough to hand to a kernel.

        It is called after loading, once each part is known to have the type that the class annotates it with.
        """


def is_registered(value: Any) -> bool:
    """Whether model files know its very class. They do not know a user's subclass."""
    return isinstance(value, Saveable) and Saveable.registry.get(value.file_tag) is type(value)


def has_form(array: Any, dtype: Any, *shape: int) -> bool:
    return isinstance(array, np.ndarray) and (array.dtype, array.shape) == (dtype, shape)


def all_within(values: np.ndarray, least: Any, limit: Any) -> bool:
    """Whether all lie from `least` up to, but not at, `limit`. NaN does not."""
    if np.isscalar(least) and np.isscalar(limit) and values.size:  # with no arrays in between
        return bool(least <= values.min() and values.max() < limit)
    return bool(((least <= values) & (values < limit)).all())
