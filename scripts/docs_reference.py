"The entries of the API reference. They are made from `__all__` whenever the site is rendered."

import ast
import importlib
import inspect
import json
import re
from pathlib import Path
from typing import Any

from docs_definitions import Definition, entry, public
from docs_sidebar import NBS, pages


def _notebook(thing: Any) -> str:
    "The notebook that defines it, which nbdev names at the top of the module."
    found = re.search(r"File to edit: (?:\.\./)+nbs/(\S+\.ipynb)", Path(inspect.getfile(thing)).read_text())
    assert found, f"{thing} was not exported from a notebook"
    return found[1]


def _title(notebook: str) -> str:
    first_cell = json.loads((NBS / notebook).read_text())["cells"][0]
    return "".join(first_cell["source"]).splitlines()[0].lstrip("# ")


def _is_internal(kind: Any) -> bool:
    "Whether this is a class of our own that no public module names."
    if not isinstance(kind, type) or not kind.__module__.startswith("ma_transformer."):
        return False
    package = ".".join(kind.__module__.rpartition(".")[0].split(".")[:2])
    return not any(
        hasattr(importlib.import_module(name), kind.__name__) for name in ("ma_transformer", package)
    )


def _shown(name: str, thing: Any) -> str:
    source, constants = Path(inspect.getfile(thing)).read_text(), vars(inspect.getmodule(thing))
    (node,) = (node for node in public(ast.parse(source).body) if node.name == thing.__name__)
    bases = thing.__mro__[1:-1] if isinstance(thing, type) else ()
    own = {member for member in vars(thing) if not any(hasattr(base, member) for base in bases)}
    text = entry(node, source.splitlines(), own | {"forward"}).replace(
        f"def {thing.__name__}(", f"def {name}(", 1
    )
    text = re.sub(  # a default that has a name is shown by its value
        r"(?<= = )_?[A-Z][A-Z_]+\b",
        lambda found: repr(constants[found[0]]) if found[0] in constants else found[0],
        text,
    )
    if bases and all(map(_is_internal, bases)):
        text += f"It inherits:\n\n{_shown(bases[0].__name__, bases[0])}"
    if _is_internal(returned := getattr(thing, "__annotations__", {}).get("return", Any)):
        text += f"It returns:\n\n{_shown(returned.__name__, returned)}"
    return text


def _engine() -> str:
    "The public part of the stub, which `make lint` holds to the compiled module."
    stub = (NBS.parent / "ma_core-stubs" / "__init__.pyi").read_text()
    nodes: list[Definition] = public(ast.parse(stub).body)
    text = "\n\n".join(ast.get_source_segment(stub, node) or "" for node in nodes)
    text = re.sub(r"\((metaclass=_Bound|_Made)\)|  # type: .*", "", text).replace("(_Enum)", "(Enum)")
    return f"```python\n{text}\n```"


def reference(module_name: str) -> str:
    "Markdown for each public name of a module, in the order of the manual."
    if module_name == "ma_core":
        return _engine()
    module, order = (
        importlib.import_module(module_name),
        [page for group in pages().values() for page in group],
    )
    things = {name: inspect.unwrap(getattr(module, name)) for name in module.__all__}
    names = sorted(things, key=lambda name: order.index(_notebook(things[name])))
    text = ""
    for name in names:
        thing, notebook = things[name], _notebook(things[name])
        text += f"### `{name}` {{#{module_name}.{name}}}\n\n{_shown(name, thing)}"
        text += f"[In the manual: [{_title(notebook)}]({notebook})]{{.source}}\n\n"
    return text
