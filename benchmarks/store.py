"""The stored results: `results/MACHINE/NAME.jsonl`, in the format of `ma_transformer.bench.results`."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ma_transformer.bench.results import Results, Row, read_results

RESULTS = Path(__file__).with_name("results")
_FULL_NAMES = {"flash2": "FlashAttention-2"}


def results_file(folder: Path, machine: dict[str, Any], name: str) -> Path:
    "Each instruction set and each kind of GPU has a folder, so that no run replaces those of another."
    hardware = f"cpu-{machine['isa']}" if machine["device"] == "cpu" else machine["label"]
    return folder / re.sub(r"\W+", "-", hardware.lower()) / f"{name}.jsonl"


@dataclass(frozen=True)
class Timings:
    "Rows from one machine. Each also has its `run`, and any `sweep` and `value` that it is finding of."

    label: str
    rows: list[Row]

    def suites(self, *names: str) -> "Timings":
        "All the rows of these suites."
        return Timings(self.label, [row for row in self.rows if row["run"]["suite"] in names])

    def only(self, suite: str, *sweeps: str) -> "Timings":
        "One suite's rows: those of the named sweeps, or else those of none."
        wanted = sweeps or ("",)
        return Timings(self.label, [row for row in self.suites(suite).rows if row["sweep"] in wanted])

    def ceilings(self) -> dict[str, Any]:
        "Those of the run that came last."
        return dict(max((row["run"] for row in self.rows), key=lambda run: run["started"])["ceilings"])

    def source(self) -> str:
        "Markdown that says where and how these rows were measured."
        runs = {row["run"]["command"]: row["run"] for row in self.rows}
        versions = ", ".join(sorted({run["machine"]["torch"] for run in runs.values()}))
        return f"With torch {versions}: " + "; ".join(f"`{command}`" for command in runs)


def read_timings(folder: Path = RESULTS) -> list[Timings]:
    """The timings of each machine: CPUs first, and the widest instruction set first.

    Where two runs have the same case, the later one counts, whole: a ratio never mixes two runs.
    """
    runs = sorted(map(read_results, sorted(folder.rglob("*.jsonl"))), key=lambda run: run.run["started"])
    by_label: dict[str, dict[tuple[str, str], list[Row]]] = {}
    for results in runs:
        cases: dict[tuple[str, str], list[Row]] = {}
        for row in (row for row in results.rows if "values" not in row):
            sweep, _, value = row["case"].partition(":")[2].partition("=")
            extra = {"run": results.run, "sweep": sweep, "value": int(value or 0)}
            extra["contender"] = _FULL_NAMES.get(row["contender"], row["contender"])
            cases.setdefault((results.run["suite"], row["case"]), []).append(row | extra)
        by_label.setdefault(results.run["machine"]["label"], {}).update(cases)
    machines = [
        Timings(label, [row for rows in cases.values() for row in rows]) for label, cases in by_label.items()
    ]
    machines = sorted((timings for timings in machines if timings.rows), key=lambda timings: timings.label)
    return sorted(
        machines,
        key=lambda timings: ((m := timings.rows[0]["run"]["machine"])["device"], m["isa"] != "avx512"),
    )


def key_of(*words: object) -> str:
    "A finding's measurement is known by the name of its function and its arguments."
    return "/".join(map(str, words))


@dataclass(frozen=True)
class Finding:
    "A finding's rows, by their keys. What has not been measured is NaN, and stays NaN in every mean."

    rows: dict[str, Row]

    def get(self, field: str, *key: object) -> NDArray[np.float64]:
        "One field of one measurement: a number, or one for each horizon."
        return np.array(self.rows.get(key_of(*key), {}).get("values", {}).get(field), float)

    def mean(self, field: str, *key: object) -> float:
        return float(self.get(field, *key).mean())

    def source(self) -> str:
        "Markdown with the commands and the hardware."
        machines: dict[str, set[str]] = {}
        for row in self.rows.values():
            machines.setdefault(row["command"], set()).add("{label}, torch {torch}".format(**row["machine"]))
        return "<br>".join(
            f"`{command}` on {'; and on '.join(sorted(machines[command]))}" for command in sorted(machines)
        )


def _read_single_file(path: Path) -> list[Row]:
    "The rows of a `DEVICE-findings.json`, in which version 1 held the records of all findings."
    try:
        stored = json.loads(path.read_bytes())
        version, records = stored["version"], stored["records"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path} is not a file of findings") from None
    if version != 1:
        raise ValueError(f"{path} has format version {version!r}, and this code reads version 1")
    return [{"case": key, "command": "python -m benchmarks", **record} for key, record in records.items()]


def read_finding(name: str, folder: Path = RESULTS) -> Finding:
    "Where two machines have made the same measurement, the later one counts."
    rows = [row for path in sorted(folder.glob("*-findings.json")) for row in _read_single_file(path)]
    for results in map(read_results, sorted(folder.glob(f"*/{name}.jsonl"))):
        rows += [{"command": results.run["command"]} | row for row in results.rows]
    return Finding({row["case"]: row for row in sorted(rows, key=lambda row: row["time"])})


def store_row(folder: Path, name: str, command: str, row: Row) -> None:
    "Put one measurement into the finding's file for its machine, in the place of any earlier one."
    path = results_file(folder, row["machine"], name)
    rows = {old["case"]: old for old in read_results(path).rows} if path.exists() else {}
    rows[row["case"]] = {field: value for field, value in row.items() if field != "command"}
    started = min(row["time"] for row in rows.values())
    run = {"suite": name, "command": command, "started": started, "machine": row["machine"]}
    Results(run, [rows[key] for key in sorted(rows)]).save(path)
