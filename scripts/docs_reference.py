"""The entries of the API reference, which are made whenever the site is rendered.

tests/promises/public_api.txt gives the names, and says which members of a class are public.
"""

import ast
import importlib
import inspect
import json
import re
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any

import typer
from docs_definitions import Definition, entry, escape, public
from docs_public import PROMISED, find, notebook
from docs_sidebar import NBS, pages


def _title(page: str) -> str:
    first_cell = json.loads((NBS / page).read_text())["cells"][0]
    return "".join(first_cell["source"]).splitlines()[0].lstrip("# ")


@cache
def _source(file: str) -> tuple[dict[str, Definition], list[str]]:
    text = Path(file).read_text()
    return {
        node.name: node for node in ast.parse(text).body if isinstance(node, Definition)
    }, text.splitlines()


def _shown(node: Definition, owner: Any) -> str:
    "The entry of a definition in the module of `owner`, with constants among its defaults given by value."
    text = entry(node, _source(inspect.getfile(owner))[1], members=False)
    constants = vars(inspect.getmodule(owner))
    for name in set(re.findall(r" = (_?[A-Z][A-Z_]+)\b", text)) & constants.keys():
        text = re.sub(rf" = {name}\b", f" = {constants[name]!r}", text)
    returned = ast.unparse(node.returns).strip("'") if getattr(node, "returns", None) else ""
    return text + f"See [`{returned}`](#{returned}) for what the result holds.\n\n" * (returned in PROMISED)


def _node(thing: Any) -> Definition:
    return _source(inspect.getfile(thing))[0][thing.__name__]


def _is_shown(name: str, member: ast.stmt) -> bool:
    if isinstance(member, ast.AnnAssign):
        return f"{name}.{ast.unparse(member.target)}" in PROMISED
    return PROMISED[name] if getattr(member, "name", "") == "__init__" else True


def _class(name: str, kind: type) -> str:
    "A class with its promised fields, then a section for each promised method, its own or inherited."
    node = copy(_node(kind))
    node.body = [member for member in node.body if _is_shown(name, member)]
    text, methods = _shown(node, kind), {}
    for owner in (base for base in kind.__mro__ if base.__module__.startswith("ma_transformer.")):
        for member in _node(owner).body:
            if isinstance(member, ast.FunctionDef) and f"{name}.{member.name}" in PROMISED:
                overloaded = any(ast.unparse(mark).endswith("overload") for mark in member.decorator_list)
                if not overloaded and (
                    member.name not in methods or ast.get_docstring(methods[member.name][0]) is None
                ):
                    methods[member.name] = member, owner
    for method, (member, owner) in methods.items():
        text += f"### `{name}.{method}` {{#{name}.{method} .unlisted}}\n\n{_shown(member, owner)}"
    return text


def _engine() -> str:
    "The public part of the stub, which `make lint` holds to the compiled module."
    stub = (NBS.parent / "ma_core-stubs" / "__init__.pyi").read_text()
    nodes: list[Definition] = public(ast.parse(stub).body)
    text = "\n\n".join(ast.get_source_segment(stub, node) or "" for node in nodes)
    text = re.sub(r"\((metaclass=_Bound|_Made)\)|  # type: .*", "", text).replace("(_Enum)", "(Enum)")
    return f"```python\n{text}\n```"


def reference(module: str) -> str:
    "Markdown for each public name of a module, or for the classes of `results`, in the order of the manual."
    if module == "ma_core":
        return _engine()
    prefix = "" if module == "results" else module.replace("ma_transformer", "mt")
    things = {name: inspect.unwrap(find(name)) for name in PROMISED if name.rpartition(".")[0] == prefix}
    order, text = [page.as_posix() for page in pages()], ""
    for name, thing in sorted(things.items(), key=lambda item: order.index(notebook(item[1]))):
        page, short = notebook(thing), name.rpartition(".")[2]
        text += f"## `{name}` {{#{name}}}\n\n[In the manual: [{_title(page)}](../{page})]{{.source}}\n\n"
        shown = _class(name, thing) if inspect.isclass(thing) else _shown(_node(thing), thing)
        text += shown.replace(f"def {thing.__name__}(", f"def {short}(", 1)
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
        text += f"| `{name}` | {default} | {escape(each.help or '')} |\n"
    return text
