"""What the docs site shows in the place of a cell. settings.ini names these processors.

An exported cell appears as each public definition, then its source, folded. nbdev would import every
notebook to do this, and so run any example that shares a cell with an import.
Reading the syntax tree runs nothing. A command appears as the table of its options.
A page of internals opens with a notice.
"""

import ast
import os
import re
from pathlib import Path
from typing import Any

from docs_definitions import Definition, entry, public
from docs_public import REFERENCE, is_internal
from docs_reference import options, reference
from execnb.nbio import mk_cell
from nbdev.process import Processor

INTERNAL = """::: internal
<i class="bi bi-gear"></i> **Internal.** This page explains how the package works inside. The names that it
defines may change in any release; those to rely on are in the [API reference]({}).
:::"""


class show_exports(Processor):  # type: ignore[misc]
    "An nbdev processor for the exported cells."

    def begin(self) -> None:
        self.nb.cells = [self._shown(cell) for cell in self.nb.cells]
        if is_internal(page := Path(self.nb.path_)):
            notice = INTERNAL.format(os.path.relpath(REFERENCE, page.parent))
            self.nb.cells.insert(1, mk_cell(notice, "markdown"))
        for index, cell in enumerate(self.nb.cells):
            cell.idx_ = index

    def _entry(self, node: Definition, lines: list[str]) -> str:
        if Path(self.nb.path_).parent.name == "cli" and (table := options(node.name)):
            return f"## Options\n\n{table}\n\n"
        return f"### `{node.name}`\n\n{entry(node, lines)}"

    def _shown(self, cell: Any) -> Any:
        if cell.cell_type != "code" or not cell.source or not cell.directives_.keys() & {"export", "exporti"}:
            return cell
        body, lines = ast.parse(cell.source).body, cell.source.splitlines()
        imports = any(isinstance(node, ast.Import | ast.ImportFrom) for node in body)
        entries = "".join(self._entry(node, lines) for node in public(body))
        summary = "Imports" if imports and not entries else "Source"
        bare = re.sub(r"^#\|.*\n", "", cell.source, flags=re.MULTILINE)  # nbdev leaves Quarto's directives in
        code = f"``````python\n{bare.strip()}\n``````"
        source = f"<details><summary>{summary}</summary>\n\n{code}\n\n</details>"
        return mk_cell(entries + source, "markdown")


def show_reference(cell: Any) -> None:
    "An nbdev processor that puts a module's public names in the place of `<!-- reference: MODULE -->`."
    if cell.cell_type == "markdown" and cell.source:
        cell.source = re.sub(r"<!-- reference: (\S+) -->", lambda found: reference(found[1]), cell.source)


def inline_html(cell: Any) -> None:
    "An nbdev processor. Quarto takes an HTML output for a widget, and has its page fetch scripts from a CDN."
    for output in cell.get("outputs", []):
        if html := output.get("data", {}).pop("text/html", None):
            output["data"]["text/markdown"] = ["``````{=html}\n", *html, "\n``````"]
