"""The order of the manual, which is that of the tree. Run it to write nbs/sidebar.yml, which Quarto reads.

Every notebook has a number of its own. A folder is a section, named in its `_metadata.yml`, and stands where
its lowest number puts it. The contents of a folder with an empty name stand among its parent's.
"""

import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import yaml
from docs_public import is_internal

NBS = Path(__file__).resolve().parents[1] / "nbs"
MOST_IN_A_FOLDER = 20


def address(notebook: Path) -> Path:
    "Where nbdev puts a notebook's page: it drops the number."
    return notebook.with_name(re.sub(r"^\d+[a-zA-Z0-9]*_", "", notebook.name.lower())).with_suffix(".html")


def _number(notebook: Path) -> int:
    if not (found := re.match(r"\d+(?=_)|(?=index\.)", notebook.name)):
        raise ValueError(f"{notebook} needs a number, which gives it its place in the manual")
    return int(found[0] or 0)


def pages(nbs: Path = NBS) -> list[Path]:
    "The notebooks, relative to `nbs`, by their numbers."
    found = [path.relative_to(nbs) for path in nbs.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts]
    for key, most, fault in (
        (_number, 1, "{} notebooks have the number {}"),
        (address, 1, "{} notebooks would become {}"),
        (lambda path: path.parent, MOST_IN_A_FOLDER, "{} notebooks are too many for the folder {}"),
    ):
        ((shared, count),) = Counter(map(key, found)).most_common(1)
        if count > most:
            raise ValueError(fault.format(count, shared))
    return sorted(found, key=_number)


def contents(nbs: Path = NBS) -> list[Any]:
    "Quarto's entries for the sidebar."
    sections: dict[Path, list[Any]] = {Path(): []}
    for page in pages(nbs):
        for folder in reversed(page.parents):
            if folder not in sections:
                title = yaml.safe_load((nbs / folder / "_metadata.yml").read_text())["section"]
                sections[folder] = [] if title else sections[folder.parent]
                if title:
                    sections[folder.parent].append({"section": title, "contents": sections[folder]})
        link = page.as_posix()
        sections[page.parent].append({"href": link, "icon": "gear"} if is_internal(nbs / page) else link)
    return sections[Path()]


if __name__ == "__main__":
    try:
        sidebar = {"contents": contents()}
    except (ValueError, FileNotFoundError) as error:
        sys.exit(str(error))
    (NBS / "sidebar.yml").write_text(yaml.safe_dump({"website": {"sidebar": sidebar}}, sort_keys=False))
