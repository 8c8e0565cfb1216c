"""How an exported cell appears on the docs site: each public definition, then its source, folded.

nbdev would import every notebook to do this, and so run any example that shares a cell with an import.
Reading the syntax tree runs nothing.
"""

import ast
from textwrap import dedent
from typing import Any

from execnb.nbio import mk_cell
from nbdev.process import Processor

Definition = ast.FunctionDef | ast.ClassDef


def _public(body: list[ast.stmt]) -> list[Definition]:
    return [node for node in body if isinstance(node, Definition) and not node.name.startswith("_")]


def _head(node: Definition, lines: list[str]) -> list[str]:
    "The lines from `def` or `class` to the body, with the comments that describe the parameters."
    first = node.body[0]
    end = min(part.lineno for part in [first, *getattr(first, "decorator_list", [])])
    return lines[node.lineno - 1 : max(end - 1, node.lineno)]


def _signature(node: Definition, lines: list[str]) -> str:
    shown = _head(node, lines)
    for member in node.body if isinstance(node, ast.ClassDef) else []:
        if isinstance(member, ast.FunctionDef) and member.name == "__init__":
            shown += _head(member, lines)
        elif isinstance(member, ast.AnnAssign) and not ast.unparse(member.target).startswith("_"):
            shown += lines[member.lineno - 1 : member.end_lineno]
    marks = [f"@{ast.unparse(mark)}" for mark in node.decorator_list]
    return "\n".join([*marks, dedent("\n".join(shown)).rstrip()])


def _entry(node: Definition, lines: list[str]) -> str:
    text = f"```python\n{_signature(node, lines)}\n```\n\n{ast.get_docstring(node) or ''}\n\n"
    members = _public(node.body) if isinstance(node, ast.ClassDef) else []
    text += "".join(_entry(member, lines) for member in members if ast.get_docstring(member))
    return f"::: {{.definition}}\n{text}:::\n\n"


class show_exports(Processor):  # type: ignore[misc]
    "An nbdev processor; settings.ini names it."

    def begin(self) -> None:
        self.nb.cells = [self._shown(cell) for cell in self.nb.cells]
        for index, cell in enumerate(self.nb.cells):
            cell.idx_ = index

    @staticmethod
    def _shown(cell: Any) -> Any:
        if cell.cell_type != "code" or not cell.source or not cell.directives_.keys() & {"export", "exporti"}:
            return cell
        body, lines = ast.parse(cell.source).body, cell.source.splitlines()
        imports = any(isinstance(node, ast.Import | ast.ImportFrom) for node in body)
        entries = "".join(f"### `{node.name}`\n\n{_entry(node, lines)}" for node in _public(body))
        summary = "Imports" if imports and not entries else "Source"
        code = f"``````python\n{cell.source.strip()}\n``````"
        source = f"<details><summary>{summary}</summary>\n\n{code}\n\n</details>"
        return mk_cell(entries + source, "markdown")
