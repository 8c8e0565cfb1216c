"A definition as the docs site shows it: its signature as written, comments included, and its docstring."

import ast
import re
from textwrap import dedent

Definition = ast.FunctionDef | ast.ClassDef


def public(body: list[ast.stmt]) -> list[Definition]:
    "The definitions without an underscore. Of an overloaded function, the last."
    named = {node.name: node for node in body if isinstance(node, Definition)}
    return [node for name, node in named.items() if not name.startswith("_")]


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
    marks = [f"@{mark}" for mark in map(ast.unparse, node.decorator_list) if not mark.startswith("_")]
    return "\n".join([*marks, dedent("\n".join(shown)).rstrip()])


def _markdown(docstring: str) -> str:
    "A docstring in NumPy's style: its sections get bold titles, and their entries become definition lists."
    text = re.sub(r"^(\w[\w ]*)\n-{3,}\n", r"**\1**\n\n", docstring, flags=re.MULTILINE)
    start, title, sections = text.partition("\n**")
    return (
        start
        + title
        + re.sub(r"^(\S.*)\n    ((?:.+\n?)(?:    .+\n?)*)", r"`\1`\n:   \2\n", sections, flags=re.MULTILINE)
    )


def entry(node: Definition, lines: list[str], undocumented: bool = False) -> str:
    "Markdown for a definition and its members; for those without a docstring, only on request."
    text = f"```python\n{_signature(node, lines)}\n```\n\n{_markdown(ast.get_docstring(node) or '')}\n\n"
    members = public(node.body) if isinstance(node, ast.ClassDef) else []
    text += "".join(entry(each, lines) for each in members if undocumented or ast.get_docstring(each))
    return f"::: {{.definition}}\n{text}:::\n\n"
