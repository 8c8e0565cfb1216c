"""Fails if a public docstring leaves an argument or a field unexplained, or explains one that is not there.

Docstrings are in NumPy's style. A class explains its constructor under `Parameters`, and the other public
fields of a dataclass, named tuple or typed dict under `Attributes`. An entry may name several: `q, k, v`.
"""

import inspect
import sys
from collections.abc import Collection, Iterator
from typing import Any

from docs_public import PROMISED, find, notebook
from docstring_parser import numpydoc


def _entries(thing: Any) -> Iterator[tuple[str, bool, bool]]:
    "Each name in the docstring, whether it is given as an argument, and whether any words explain it."
    for entry in numpydoc.parse(inspect.getdoc(thing)).params:
        for name in entry.arg_name.split(","):
            yield name.strip(" *"), entry.args[0] == "param", bool(entry.description)


def faults(thing: Any, called: bool = True, fields: Collection[str] = ()) -> Iterator[str]:
    "What is wrong with the docstring of a function, or of a class with these public fields."
    arguments = [name for name in inspect.signature(thing).parameters if name != "self"] if called else []
    entries = list(_entries(thing))
    explained = {name for name, _, has_words in entries if has_words}
    if missing := [name for name in dict.fromkeys([*arguments, *fields]) if name not in explained]:
        yield f"does not explain {', '.join(missing)}"
    if called and (extra := [name for name, given, _ in entries if given and name not in arguments]):
        yield f"has no argument {', '.join(extra)}"


def _fields(name: str, kind: type) -> list[str]:
    declared = [field for base in kind.__mro__ for field in inspect.get_annotations(base)]
    is_record = hasattr(kind, "__dataclass_fields__") or issubclass(kind, tuple | dict)
    return [field for field in declared if is_record and f"{name}.{field}" in PROMISED]


def problems() -> Iterator[str]:
    "Each fault, with its notebook."
    for name, called in PROMISED.items():
        thing = find(name)
        if name.endswith("__") and not name.endswith("__call__"):  # an operator has no named arguments
            continue
        fields = _fields(name, thing) if inspect.isclass(thing) else []
        if called or fields:
            yield from (f"nbs/{notebook(thing)}: {name} {fault}" for fault in faults(thing, called, fields))


if __name__ == "__main__":
    for line in (found := sorted(problems())):
        print(line)
    sys.exit(bool(found))
