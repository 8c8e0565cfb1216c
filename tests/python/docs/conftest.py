import importlib
from pathlib import Path

import pytest


@pytest.fixture
def script(monkeypatch):
    "Imports one of the scripts behind `make docs`."
    for tool in ("bs4", "docstring_parser", "playwright", "yaml"):
        pytest.importorskip(tool)
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[3] / "scripts")
    return importlib.import_module
