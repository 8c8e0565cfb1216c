"""The entries of the API reference, which are made whenever the site is rendered.

`__all__` gives the names, and tests/promises/public_api.txt says which members of a class are public.
"""

import ast
import importlib
import inspect
import json
import re
from pathlib import Path
from typing import Any

import typer
from docs_definitions import Definition, entry, public
from docs_sidebar import NBS, pages

# Each recorded name, and again with "(" if it may be called.
_LISTING = (NBS.parent / "tests" / "promises" / "public_api.txt").read_text()
PROMISED = {
    name + end for name, call in re.findall(r"^([\w.]+)(\(?)", _LISTING, re.MULTILINE) for end in ("", call)
}


def _notebook(thing: Any) -> str:
    "The notebook that defines it, which nbdev names at the top of the module."
    found = re.search(r"File to edit: (?:\.\./)+nbs/(\S+\.ipynb)", Path(inspect.getfile(thing)).read_text())
    assert found, f"{thing} was not exported from a notebook"
    return found[1]


def _title(notebook: str) -> str:
    first_cell = json.loads((NBS / notebook).read_text())["cells"][0]
    return "".join(first_cell["source"]).splitlines()[0].lstrip("# ")


def _is_promised(owner: str, member: ast.stmt) -> bool:
    if isinstance(member, ast.AnnAssign):
        return f"{owner}.{ast.unparse(member.target)}" in PROMISED
    if isinstance(member, ast.FunctionDef):
        return (f"{owner}(" if member.name == "__init__" else f"{owner}.{member.name}") in PROMISED
    return True


def _shown(thing: Any, listed_as: str) -> str:
    "The entry of a function, or of a class with the members that are promised under `listed_as`."
    source, constants = Path(inspect.getfile(thing)).read_text(), vars(inspect.getmodule(thing))
    (node,) = (node for node in public(ast.parse(source).body) if node.name == thing.__name__)
    if isinstance(node, ast.ClassDef):
        node.body = [member for member in node.body if _is_promised(listed_as, member)]
    text = entry(node, source.splitlines(), undocumented=True)
    text = text.replace(f"def {thing.__name__}(", f"def {listed_as.rpartition('.')[2]}(", 1)
    for name in (
        set(re.findall(r" = (_?[A-Z][A-Z_]+)\b", text)) & constants.keys()
    ):  # defaults, by their values
        text = re.sub(rf" = {name}\b", f" = {constants[name]!r}", text)
    return text


def _described(thing: Any, listed_as: str) -> str:
    "Its entry, with that of a base or a result which has no public name of its own."
    text, result = _shown(thing, listed_as), getattr(thing, "__annotations__", {}).get("return")
    bases = thing.__mro__[1:-1] if isinstance(thing, type) else ()
    if len(bases) == 1 and bases[0].__module__.startswith("ma_transformer."):
        text += f"It inherits:\n\n{_shown(bases[0], listed_as)}"
    if isinstance(result, type) and result.__name__ in PROMISED:
        text += f"It returns:\n\n{_shown(result, result.__name__)}"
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
    module = importlib.import_module(module_name)
    order = [page.as_posix() for page in pages()]
    things = {name: inspect.unwrap(getattr(module, name)) for name in module.__all__}
    text = ""
    for name in sorted(things, key=lambda name: order.index(_notebook(things[name]))):
        listed_as, notebook = f"{module_name.replace('ma_transformer', 'mt')}.{name}", _notebook(things[name])
        text += f"## `{name}` {{#{listed_as}}}\n\n{_described(things[name], listed_as)}"
        text += f"[In the manual: [{_title(notebook)}](../{notebook})]{{.source}}\n\n"
    return text


def options(command_name: str) -> str:
    "A table of what `--help` says of a command; empty if there is no such command."
    app = importlib.import_module("ma_transformer.cli").app
    command = typer.main.get_command(app).commands.get(command_name)  # type: ignore[attr-defined]
    if command is None:
        return ""
    text = "| | default | meaning |\n|---|---|---|\n"
    for each in command.params:
        name = each.name.upper() if each.param_type_name == "argument" else each.opts[0]
        unset = each.default is None or each.default is False or each.default == ""
        default = "required" if each.required else "" if unset else f"`{each.default}`"
        meaning = re.sub(r"([^\w\s])", r"\\\1", each.help or "")  # it is plain text, not Markdown
        text += f"| `{name}` | {default} | {meaning} |\n"
    return text
