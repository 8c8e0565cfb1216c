"""The stored results as numbers. What has not been measured is NaN, and stays NaN in every mean."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .parts import PARTS, SEEDS, SIMULATED
from .records import FOLDER, Values, key_of, latest_records
from .samples import STOCKS

RIVALS = ("plain ridge", "plain trees", "ridge", "trees")


@dataclass(frozen=True)
class Part:
    "The records of one part."

    name: str
    records: dict[str, Values]

    def get(self, field: str, *key: object) -> NDArray[np.float64]:
        "One field of one measurement: a number, or one for each horizon."
        return np.array(self.records.get(key_of(*key), {}).get("values", {}).get(field), float)

    def mean(self, field: str, *key: object) -> float:
        return float(self.get(field, *key).mean())

    def source(self) -> str:
        "Markdown with the commands and the hardware."
        command = f"python -m benchmarks.findings {self.name}" + " --samples DIR" * (
            self.name not in SIMULATED
        )
        sources = []
        for device in sorted({job.device for job in PARTS[self.name]}):
            machines = (record["machine"] for record in self.records.values())
            labels = sorted({f"{m['label']}, torch {m['torch']}" for m in machines if m["device"] == device})
            flag = " --device cuda" * (device == "cuda")
            sources.append(f"`{command}{flag}`" + (f" on {'; and on '.join(labels)}" if labels else ""))
        return "<br>".join(sources)


def read_part(name: str, folder: Path = FOLDER) -> Part:
    records = latest_records(folder)
    return Part(name, {job.key: records[job.key] for job in PARTS[name] if job.key in records})


def model_ics(stocks: Part, table: str) -> list[NDArray[np.float64]]:
    "The default model's IC at each horizon, for each seed."
    later = [stocks.get("ic", "score", table, "default", seed) for seed in SEEDS[1:]]
    return [stocks.get("ic", "examine", table, "default"), *later]


def stock_ics(stocks: Part) -> pd.DataFrame:
    "A column for each stock. The rows are `model`, its `worst` seed, and the rivals."
    columns = {}
    for table in STOCKS:
        seeds = np.array([ics.mean() for ics in model_ics(stocks, table)])
        rivals = {name: stocks.mean(name, "rivals", table) for name in RIVALS}
        columns[table] = {"model": seeds.mean(), "worst": seeds.min(), **rivals}
    return pd.DataFrame(columns)
