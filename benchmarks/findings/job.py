"""One measurement of a finding."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..store import key_of

Values = dict[str, Any]


class Job(NamedTuple):
    "`measure(setup, *arguments)` returns numbers, or lists of them, by name."

    measure: Callable[..., Values]
    arguments: tuple[object, ...] = ()
    device: str = "cpu"
    timed: bool = False  # whether it needs the machine to itself
    simulated: bool = False  # whether it needs no samples

    @property
    def key(self) -> str:
        return key_of(self.measure.__name__, *self.arguments)
