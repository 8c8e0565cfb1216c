"""Fails if the rendered site, or the README, has a broken link or anchor, a missing picture, markup that
was not rendered, a stored warning or a wall of output, or if a notebook has markup that only Quarto renders.
Links to other sites are not followed.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup
from docs_sidebar import address

ROOT = Path(__file__).resolve().parents[1]
MOST_LINES, MOST_CHARACTERS = 45, 5000  # of one output
DIRECTIVE = re.compile(r"^#\| ?\w.*", re.MULTILINE)
SHOWS = re.compile(r"^(print\(|\S.*(subplots|\.plot|\.show|\.head)\()", re.MULTILINE)
UNSEEN = re.compile(r"^#\| ?(export|hide|gpu)", re.MULTILINE)
MARKUP = re.compile(
    r":::|```|\]\(\S+\)|\{[.#][\w.]+\}|\|:?--+:?\||\*\*\w|\$\$|\\(frac|sum|text)\b|^#+ \w", re.M
)
QUARTO = re.compile(
    r"^ *:::.*|\{\{<.*|\{(?:[.#=][A-Za-z]|(?:width|height|fig-\w+)=).*|@(?:fig|tbl|sec|eq)-\w+", re.M
)
VERBATIM = re.compile(r"```\w*\n.*?```|`[^`\n]+`|\$\$.*?\$\$|\$[^$\n]+\$", re.DOTALL)


def _faults(page: BeautifulSoup) -> Iterator[str]:
    "What is wrong within a page. This takes the page apart."
    if page.select('meta[http-equiv="refresh"]'):
        yield "a redirect, where a page belongs"
    for folded in page.select(".cell-output details"):
        folded.extract()
    for output in page.select(".cell-output"):
        text = "".join(part.get_text() for part in output.select("pre")).strip()
        longest = max(
            [len(text.splitlines()), *(len(table.select("tr")) for table in output.select("table"))]
        )
        if longest > MOST_LINES or len(text) > MOST_CHARACTERS:
            yield f"a wall of output: {output.get_text().strip()[:40]!r}..."
        if {"cell-output-stderr", "cell-output-error"} & set(output.get_attribute_list("class")):
            yield f"a stored warning or error: {text[:60]!r}"
        if re.match(r"<Figure size|<Axes|<IPython|\[?<matplotlib", text):
            yield f"text where a picture belongs: {text[:40]!r}"
    for main in page.select("main"):
        for code in main.select("pre"):
            yield from (f"a raw directive: {line!r}" for line in DIRECTIVE.findall(code.get_text()))
        for verbatim in main.select("pre, code, math, style, script"):
            verbatim.extract()
        prose = main.get_text()
        if found := MARKUP.search(prose) or DIRECTIVE.search(prose):
            yield f"raw markup: {prose[found.start() : found.start() + 40]!r}"


def notebook_faults(notebook: Path) -> Iterator[str]:
    """What is wrong with a notebook's cells.

    The site shows stored outputs, so a cell that was changed and not run again loses its picture.
    """
    for cell in json.loads(notebook.read_text())["cells"]:
        source = "".join(cell["source"])
        if cell.get("outputs") == [] and SHOWS.search(source) and not UNSEEN.search(source):
            yield f"no stored output for {source[-40:]!r}; run the notebook"
        if cell["cell_type"] == "markdown" and (found := QUARTO.search(VERBATIM.sub("", source))):
            yield f"Quarto's markup, which JupyterLab shows raw: {found[0][:40]!r}"


def problems(site: Path, readme: Path) -> Iterator[str]:
    "Each problem, with its page."
    for notebook in sorted((readme.parent / "nbs").rglob("*.ipynb")):
        if ".ipynb_checkpoints" not in notebook.parts:
            yield from (
                f"{notebook.relative_to(readme.parent)}: {fault}" for fault in notebook_faults(notebook)
            )

    anchors: dict[Path, set[str]] = {}
    links: list[tuple[Path, str]] = []
    for path in sorted(site.rglob("*.html")):
        page = BeautifulSoup(path.read_text(), "html.parser")
        anchors[path] = {str(tag["id"]) for tag in page.select("[id]")}
        links += [(path, str(tag.get("href", tag.get("src")))) for tag in page.select("a[href], img[src]")]
        yield from (f"{path.relative_to(site)}: {fault}" for fault in _faults(page))
    links += [(readme, link) for link in re.findall(r"\]\((\S+?)\)", readme.read_text())]

    for path, link in dict.fromkeys(links):
        parts = urlsplit(link)
        if parts.scheme or parts.netloc:
            continue
        target = (path.parent / unquote(parts.path)).resolve() if parts.path else path
        if path == readme and target.suffix == ".ipynb":
            target = site / address(target.relative_to(readme.parent / "nbs"))
        name = readme.name if path == readme else path.relative_to(site)
        if not target.exists() or (path != readme and not target.is_relative_to(site)):
            yield f"{name}: {link} does not exist"
        elif parts.fragment and target in anchors and unquote(parts.fragment) not in anchors[target]:
            yield f"{name}: {link} names no anchor of that page"


if __name__ == "__main__":
    sys.exit("\n".join(problems(ROOT / "_docs", ROOT / "README.md")) or None)
