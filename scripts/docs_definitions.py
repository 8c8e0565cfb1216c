"A definition as the docs site shows it: its signature as written, comments included, and its docstring."

import ast
import re
from textwrap import dedent, indent

Definition = ast.FunctionDef | ast.ClassDef


def public(body: list[ast.stmt]) -> list[Definition]:
    "The definitions without an underscore. Of an overloaded function, the last."
    named = {node.name: node for node in body if isinstance(node, Definition)}
    return [node for name, node in named.items() if not name.startswith("_")]


def _head(node: Definition, lines: list[str]) -> list[str]:
    "The lines from `def` or `class` to the body, with any comments among the parameters."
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


def escape(text: str) -> str:
    "Plain text as Markdown."
    return re.sub(r"([^\w\s])", r"\\\1", text)


def _prose(text: str) -> str:
    "Pandoc wants a blank line before a list, and would take a session of Python for a quotation."
    text = re.sub(r"^(?![-*] )(\S.*\n)(?=[-*] )", r"\1\n", text, flags=re.MULTILINE)
    return re.sub(r"^>>> .*(?:\n.+)*", "```python\n\\g<0>\n```", text, flags=re.MULTILINE)


def _entries(text: str) -> str:
    "Each name with indented lines below it, as an item of a definition list. Those lines may hold more."

    def item(found: re.Match[str]) -> str:
        name, _, kind = found[1].replace("`", "").partition(" : ")
        meaning = f"[{escape(kind)}]{{.kind}} " * bool(kind) + _entries(dedent(found[2]))
        return f"\n`{name}`\n:   {indent(meaning, '    ').strip()}\n\n"

    return _prose(
        re.sub(r"^(?![-*] )(\S.*)(?<!:)\n(    .+(?:\n+    .+)*)\n*", item, text, flags=re.MULTILINE)
    )


def _markdown(docstring: str) -> str:
    "A docstring in NumPy's style: its sections get bold titles, and their entries become definition lists."
    start, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    parts = [_prose(start)]
    for title, text in zip(sections[::2], sections[1::2], strict=True):
        parts += [f"**{title}**", _prose(text) if title in ("Notes", "Examples") else _entries(text)]
    return re.sub(r"\n{3,}", "\n\n", "\n\n".join(parts)).strip()


def entry(node: Definition, lines: list[str], members: bool = True) -> str:
    "Markdown for a definition, and for those of its members that have a docstring."
    text = f"```python\n{_signature(node, lines)}\n```\n\n{_markdown(ast.get_docstring(node) or '')}\n\n"
    for member in public(node.body) if members and isinstance(node, ast.ClassDef) else []:
        text += entry(member, lines) if ast.get_docstring(member) else ""
    return f"::: {{.definition}}\n{text}:::\n\n"
