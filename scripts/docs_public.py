"What tests/promises/public_api.txt records of the Python package, and the notebook that defines each thing."

import importlib
import inspect
import re
import runpy
from functools import cache, reduce
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PROMISES, REFERENCE = ROOT / "tests" / "promises", ROOT / "nbs" / "guide" / "075_reference.ipynb"
_LISTING = (PROMISES / "public_api.txt").read_text()
# Each recorded name, and whether it may be called.
PROMISED = {
    name: bool(call) for name, call in re.findall(r"^(?!ma_core)([\w.]+)(?:(\()|$)", _LISTING, re.MULTILINE)
}


@cache
def _roots() -> dict[str, Any]:
    surface = runpy.run_path(str(PROMISES / "surface.py"))
    return {"mt": surface["mt"]} | {kind.__name__: kind for kind in surface["RESULTS"]}


def find(name: str) -> Any:
    "What a recorded name stands for; None for a field that only instances have."
    root, *parts = name.split(".")
    return reduce(lambda owner, part: getattr(owner, part, None), parts, _roots()[root])


def notebook(thing: Any) -> str:
    "The notebook that defines a function or a class, which nbdev names at the top of the module."
    module = Path(inspect.getfile(inspect.unwrap(thing))).read_text()
    found = re.search(r"File to edit: (?:\.\./)+nbs/(\S+\.ipynb)", module)
    assert found, f"{thing} was not exported from a notebook"
    return found[1]


@cache
def _public_pages() -> set[Path]:
    commands = importlib.import_module("ma_transformer.cli").app.registered_commands
    things = [*map(find, PROMISED), *(command.callback for command in commands)]
    ours = (thing for thing in things if inspect.isclass(thing) or inspect.isfunction(thing))
    pages = {
        ROOT / "nbs" / notebook(thing) for thing in ours if thing.__module__.startswith("ma_transformer")
    }
    linked = re.findall(r"\]\(([\w./]+\.ipynb)", REFERENCE.read_text())
    return pages | {(REFERENCE.parent / link).resolve() for link in linked}


def is_internal(page: Path) -> bool:
    """Whether a notebook is the source of a module, and yet defines nothing that is promised.

    That is a public name, a command, or what the reference promises with a link, such as the tick table.
    """
    return bool(re.search(r'"#\| ?default_exp ', page.read_text())) and page.resolve() not in _public_pages()
