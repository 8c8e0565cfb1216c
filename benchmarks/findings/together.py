"""Several symbols: pooled, fitted together, and LightGBM with hand-made joins. Also what a tick costs."""

import time
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import ma_transformer as mt
from ma_transformer.data.horizons import price_change
from ma_transformer.data.schema import mid_price, time_ns

from ..store import Finding
from ..tables import cell, markdown_table
from .forecasts import HORIZONS
from .job import Job, Values
from .rivals import rival_trees
from .samples import Setup

TABLES = {"steel": 8, "coins": 6, "fx": 4, "stocks": 3}  # with their counts of symbols
SEEDS, COUNTS = (0, 1, 2), (1, 8, 500)
AGES_MS = (10, 100, 1000, 10_000, 60_000)


def _read(setup: Setup, table: str) -> pd.DataFrame:
    ticks = pd.read_parquet(setup.samples / "together" / f"{table}.parquet")
    return ticks.groupby("symbol", observed=True).head(4000) if setup.quick else ticks


def _ics(forecast: pd.DataFrame, test: pd.DataFrame) -> list[float]:
    "The plain correlation at each horizon, with no row left out."
    return [forecast[f"h{h}"].corr(pd.Series(price_change(test, h), test.index)) for h in HORIZONS]


def fitted(setup: Setup, table: str, seed: int) -> Values:
    "The test IC at each horizon, averaged over the symbols. The first stage alone is the pooled fit."
    (train, valid, test), epochs, ics = mt.split(_read(setup, table)), 1 if setup.quick else None, {}
    with warnings.catch_warnings(action="ignore"):  # steel's two exchanges stamp their ticks differently
        model = mt.fit(train, valid, together=True, seed=seed, device=setup.device, epochs=epochs)
        for name, each in (("together", model), ("pooled", replace(model, market=None))):
            forecast, symbols = each.predict(test), test.groupby("symbol", observed=True)
            ics[name] = np.mean([_ics(forecast.loc[own.index], own) for _, own in symbols], 0)
    return ics


def fitted_on_cpu(setup: Setup, table: str, seed: int) -> Values:
    "The same, under a name of its own."
    return fitted(setup, table, seed)


def _with_joins(ticks: pd.DataFrame, symbol: str) -> tuple[pd.DataFrame, list[mt.Signal]]:
    "One symbol's ticks, with each other's returns and imbalance as of a millisecond before."
    own, joins = ticks[ticks["symbol"] == symbol], dict[str, Any]()
    for name, other in ticks[ticks["symbol"] != symbol].groupby("symbol", observed=True):
        at = [
            np.searchsorted(time_ns(other), time_ns(own) - (1 + age) * 10**6, "right")
            for age in (0, *AGES_MS)
        ]
        logs, (bids, asks) = (
            np.r_[np.nan, np.log(mid_price(other))],
            (other[f"{side}_sz_00"] for side in ("bid", "ask")),
        )
        joins |= {
            f"{name} {age}": logs[at[0]] - logs[then] for age, then in zip(AGES_MS, at[1:], strict=True)
        }
        joins[f"{name} imbalance"] = np.r_[np.nan, (bids - asks) / (bids + asks)][at[0]]
    return own.assign(**joins), [mt.Signal(name, odd=True) for name in joins]


def lightgbm(setup: Setup, table: str, number: int) -> Values:
    "The test IC of one symbol, by its place, at each horizon, from the model's inputs and the joins."
    ticks = _read(setup, table)
    own, signals = _with_joins(ticks, sorted(ticks["symbol"].unique())[number])
    train, valid, test = (own.loc[part.index.intersection(own.index)] for part in mt.split(ticks))
    forecasts = mt.baselines(train, valid, test, which={"trees": rival_trees(train)}, features=signals)
    return {"ic": _ics(forecasts["trees"], test)}


def cost(setup: Setup, symbols: int) -> Values:
    "Microseconds a tick, with the default model: a whole fit of one pass, and the median and mean push."
    ticks = mt.simulate_ticks(
        100_000 if setup.quick else 250_000, symbols=symbols, lead="1s" if symbols > 1 else None
    )
    train, valid, _ = mt.split(ticks)
    start = time.perf_counter()
    model = mt.fit(train, valid, 10, together=symbols > 1, epochs=1, device="cpu")
    fit, pushes = (time.perf_counter() - start) / len(train) * 1e6, model.stream().latencies(ticks)
    return {"fit": fit, "push": np.median(pushes), "mean_push": pushes.mean()}


FINDINGS = {
    "together": [Job(fitted, (table, seed), "cuda") for seed in SEEDS for table in TABLES],
    "together-cpu": [Job(fitted_on_cpu, (table, SEEDS[0])) for table in TABLES],
    "joins": [Job(lightgbm, (table, n)) for table, count in TABLES.items() for n in range(count)],
    "crowds": [Job(cost, (count,), timed=True, simulated=True) for count in COUNTS],
}


def together_table(on_gpu: Finding, on_cpu: Finding, joins: Finding) -> str:
    "The mean over horizons and symbols, for each seed."
    lines, runs = [], (("GPU", on_gpu, "fitted", SEEDS), ("CPU", on_cpu, "fitted_on_cpu", SEEDS[:1]))
    for name, way in (("**`together=True`**", "together"), ("pooled", "pooled")):
        for device, found, job, seeds in runs:
            ics = ([found.mean(way, job, table, seed) for seed in seeds] for table in TABLES)
            lines.append([f"{name}, {device}", *(" / ".join(map(cell, each)) for each in ics)])
    trees = (np.mean([joins.mean("ic", "lightgbm", name, n) for n in range(TABLES[name])]) for name in TABLES)
    lines.append(["LightGBM with joins", *(cell(float(ic)) for ic in trees)])
    return markdown_table(["test IC", *(f">{table}" for table in TABLES)], lines)


def crowds_table(crowds: Finding) -> str:
    names = {"fit": "a whole `fit` of one pass", "push": "`push`, median", "mean_push": "`push`, mean"}
    lines = [
        [label, *(cell(crowds.mean(name, "cost", n), ".1f") for n in COUNTS)] for name, label in names.items()
    ]
    return markdown_table(["µs a tick", ">one symbol alone", *(f">{n} together" for n in COUNTS[1:])], lines)
