"""The order of the manual. Run it to write nbs/sidebar.yml, which Quarto reads.

A pattern is a glob under nbs/, without `.ipynb`. A notebook goes to the pattern that names it exactly, or
else to the first that matches it. One that no pattern matches, or a pattern with no notebook, is an error.
"""

import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

NBS = Path(__file__).resolve().parents[1] / "nbs"
Contents = list[str | tuple[str, "Contents"]]

CONTENTS: Contents = [
    "index",
    ("Tutorials", ["tutorials/*"]),
    (
        "Files",
        [
            "data/10_read",
            ("Vendors", ["data/readers/1*"]),
            *("data/13_quality", "data/12_convert", "data/11_folder", "data/15_fi2010"),
        ],
    ),
    ("Ticks", ["data/00_schema", "data/01_simulate", "data/14_clocks", "data/02_splits", "data/72_folds"]),
    ("Features and labels", ["data/7*"]),
    ("The model", ["01_pipeline", "research/03_train", "50_forecaster", "model/*"]),
    ("Scores and backtest", ["research/1*", "research/2*", "60_report"]),
    ("The live stream", ["stream/01_serving", "stream/*"]),
    (
        "Attention",
        [
            *("attn/07_functional", "attn/11_gallery", "attn/00_patterns", "attn/08_layers"),
            *("attn/09_lags", "attn/05_dispatch", "attn/10_established"),
        ],
    ),
    (
        "Blocks",
        [
            ("Four-bit weights", ["blocks/int4/02_layers", "blocks/int4/*"]),
            (
                "Damped oscillators",
                ["blocks/linoss/04_layers", "blocks/linoss/03_scan", "blocks/linoss/00_modes"],
            ),
            ("Hyper-connections", ["blocks/mhc/03_layer", "blocks/mhc/0*"]),
            ("Classifying series", ["research/3*", "data/series/*"]),
        ],
    ),
    ("Command line", ["cli/90_api", "cli/*"]),
    ("Reference", ["04_reference", "05_limits", "02_benchmarks", "03_findings"]),
    (
        "For contributors",
        [
            "95_developing",
            ("Engine and helpers", ["9*"]),
            (
                "Reading and writing",
                ["data/readers/*", "data/readers/11_dbn", "data/readers/18_columns", "data/73_export"],
            ),
            ("Training and inference", ["research/0*", "model/05_inference"]),
            ("Attention's back ends", ["attn/*"]),
            ("The blocks' back ends", ["blocks/linoss/*", "blocks/mhc/*"]),
            ("The benchmark harness", ["bench/*"]),
            (
                "Package files",
                [
                    *("80_api", "data/90_api", "blocks/90_api", "research/90_api"),
                    *("cli/00_common", "cli/91_main"),
                ],
            ),
        ],
    ),
]


def address(notebook: Path) -> Path:
    "Where nbdev puts a notebook's page: it drops the number."
    return notebook.with_name(re.sub(r"^\d+[a-zA-Z0-9]*_", "", notebook.name.lower())).with_suffix(".html")


def _patterns(contents: Contents) -> list[str]:
    return [each for item in contents for each in ([item] if isinstance(item, str) else _patterns(item[1]))]


def pages(nbs: Path = NBS, contents: Contents = CONTENTS) -> dict[str, list[str]]:
    "The notebooks of each pattern, in the order of the manual."
    patterns = _patterns(contents)
    left = {path for path in nbs.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts}
    shared = [page for page, count in Counter(map(address, left)).items() if count > 1]
    if shared:
        raise ValueError(f"two notebooks would both become {shared[0].relative_to(nbs)}; rename one")
    found = {}
    for pattern in sorted(patterns, key=lambda pattern: "*" in pattern):
        taken = left & set(nbs.glob(f"{pattern}.ipynb"))
        found[pattern], left = sorted(path.relative_to(nbs).as_posix() for path in taken), left - taken
    problems = [f"{path.relative_to(nbs)} has no place in the sidebar" for path in sorted(left)]
    problems += [f"no notebook is left for {pattern!r}" for pattern in patterns if not found[pattern]]
    if problems:
        raise ValueError(f"{'; '.join(problems)}. Edit CONTENTS in scripts/docs_sidebar.py")
    return {pattern: found[pattern] for pattern in patterns}


def _entries(contents: Contents, found: dict[str, list[str]]) -> list[Any]:
    entries: list[Any] = []
    for item in contents:
        if isinstance(item, str):
            entries += found[item]
        else:
            entries.append({"section": item[0], "contents": _entries(item[1], found)})
    return entries


if __name__ == "__main__":
    try:
        sidebar = {"contents": _entries(CONTENTS, pages())}
    except ValueError as error:
        sys.exit(str(error))
    (NBS / "sidebar.yml").write_text(yaml.safe_dump({"website": {"sidebar": sidebar}}, sort_keys=False))
