"""An attribute that is computed when it is first read."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class lazy(Generic[T]):
    """As `functools.cached_property`, whose lock in Python 3.11 a fork can leave held."""

    def __init__(self, function: Callable[..., T]) -> None:
        self.function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        value = vars(instance)[self.function.__name__] = self.function(instance)
        return value
