"What tests/promises/public_api.txt records of the Python package, and the notebook that defines each thing."

import inspect
import re
import runpy
from functools import cache, reduce
from pathlib import Path
from typing import Any

PROMISES = Path(__file__).resolve().parents[1] / "tests" / "promises"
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
