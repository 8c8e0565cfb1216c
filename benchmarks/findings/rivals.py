"""The default model against LightGBM and ridge on its own inputs, on three stocks and on other markets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

import ma_transformer as mt
from ma_transformer.research.evaluate import Tally
from ma_transformer.research.leads import ic_lead

from ..store import Finding
from ..tables import MISSING, cell, markdown_table
from .forecasts import fit_model, ics_of
from .job import Job, Values
from .samples import SAMPLES, STOCKS, Setup, Split

SEEDS, RIVALS = (0, 1, 2), ("LightGBM", "ridge")
MARKETS = tuple(name for name in SAMPLES if name not in STOCKS)


def rival_trees(train: pd.DataFrame) -> Any:
    from lightgbm import LGBMRegressor

    return LGBMRegressor(
        n_estimators=2000,
        learning_rate=0.05,
        min_child_samples=min(400, len(train) // 10),
        colsample_bytree=0.3,
        early_stopping_round=30,
        force_col_wise=True,
        n_jobs=1,
        verbose=-1,
    )


def rival_forecasts(parts: Split) -> dict[str, pd.DataFrame]:
    return mt.baselines(*parts, which={"LightGBM": rival_trees(parts[0]), "ridge": "ridge"})


def lead_over(ours: Sequence[pd.DataFrame], theirs: pd.DataFrame, test: pd.DataFrame) -> list[float]:
    "The lead in mean IC over these forecasts and the horizons, and the two ends of its 95% interval."
    rival = Tally().add(theirs, test)
    return list(ic_lead([(Tally().add(forecast, test), rival) for forecast in ours]).to_numpy()[-1].tolist())


def versus(setup: Setup, table: str) -> Values:
    "The mean IC of each of the model's seeds and of each rival, and the model's lead over each."
    parts = setup.split(table)
    seeds = SEEDS if table in STOCKS else SEEDS[:1]
    ours = [fit_model(setup, parts, "default", seed).predict(parts[2]) for seed in seeds]
    values: Values = {"ticks": sum(map(len, parts)), "model": [np.mean(ics_of(f, parts[2])) for f in ours]}
    for name, theirs in rival_forecasts(parts).items():
        values |= {name: np.mean(ics_of(theirs, parts[2])), f"over {name}": lead_over(ours, theirs, parts[2])}
    return values


FINDINGS = {"rivals": [Job(versus, (table,)) for table in SAMPLES]}


def with_interval(lead: Sequence[float]) -> str:
    "Bold if the whole interval lies on one side of 0."
    value, low, high = np.broadcast_to(lead, 3)
    if np.isnan(value):
        return MISSING
    text = f"{value:+.3f}" + ("" if np.isnan(low) else f" ({low:+.3f} to {high:+.3f})")
    return f"**{text}**" if low > 0 or high < 0 else text


def rivals_table(found: Finding, tables: Sequence[str], rivals: Sequence[str] = RIVALS) -> str:
    lines = []
    for table in tables:
        line = [table, cell(found.get("ticks", "versus", table), ",.0f")]
        line += [cell(found.mean(name, "versus", table)) for name in ("model", *rivals)]
        lines.append(line + [with_interval(found.get(f"over {n}", "versus", table).tolist()) for n in rivals])
    names = ["ticks", "the model", *rivals, *(f"lead over {name}" for name in rivals)]
    return markdown_table(["test IC", *(f">{name}" for name in names)], lines)
