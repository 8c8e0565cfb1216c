"""The stored results: a JSON file for the run on each device, with a record of each measurement."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ma_transformer.files import atomic_write

VERSION, DEVICES = 1, ("cpu", "cuda")
FOLDER = Path(__file__).parents[1]
Values = dict[str, Any]


def key_of(*words: object) -> str:
    "A measurement is known by the name of its function and its arguments."
    return "/".join(map(str, words))


def _stored(value: Any) -> Any:
    if isinstance(value, list):
        return [_stored(item) for item in value]
    if isinstance(value, float | np.floating):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value


@dataclass
class Records:
    "Each record has its `values`, and the `machine`, `code` and `time` that they came from."

    path: Path
    records: dict[str, Values] = field(default_factory=dict)

    @classmethod
    def open(cls, path: Path) -> "Records":
        "The file's records; none if there is no such file."
        if not path.exists():
            return cls(path)
        try:
            stored = json.loads(path.read_bytes())
            version, records = stored["version"], stored["records"]
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{path} is not a file of findings") from None
        if version != VERSION:
            raise ValueError(f"{path} has format version {version!r}, and this code reads version {VERSION}")
        return cls(path, records)

    def add(self, key: str, values: Values, **origin: Any) -> None:
        "Store one measurement, in the place of any earlier one, and write the file."
        self.records[key] = {"values": {name: _stored(value) for name, value in values.items()}, **origin}
        lines = ",\n".join(
            f"{json.dumps(key)}: {json.dumps(self.records[key])}" for key in sorted(self.records)
        )
        with atomic_write(self.path) as scratch:
            scratch.write_text(f'{{"version": {VERSION}, "records": {{\n{lines}\n}}}}\n', encoding="utf-8")


def results_file(folder: Path, device: str, quick: bool = False) -> Path:
    return folder / f"{device}-{'trial' if quick else 'findings'}.json"


def latest_records(folder: Path, quick: bool = False) -> dict[str, Values]:
    "The records of both files. Where both have a measurement, the later one counts."
    files = (Records.open(results_file(folder, device, quick)) for device in DEVICES)
    items = [item for file in files for item in file.records.items()]
    return dict(sorted(items, key=lambda item: item[1]["time"]))
