"""Measurements that several findings share. Each fits on a table's first 70% and scores its last 20%."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

import ma_transformer as mt

from ..tables import cell
from .job import Job, Values
from .samples import STOCKS, Setup, Split

CONTEXTS: dict[str, dict[str, Any]] = {
    "Window(0)": {"pattern": mt.Window(0)},
    "default": {},
    "Window(1023)": {"pattern": mt.Window(1023)},
    "Window(9999)": {"pattern": mt.Window(9999)},
    "Window(15) with Dilated(63, 16)": {"pattern": mt.Window(15) | mt.Dilated(63, 16)},
    "Financial()": {"pattern": mt.Financial()},
    'TimeWindow("5s")': {"pattern": mt.TimeWindow("5s")},
    "decay=True": {"decay": True},
}
MIXERS = {f'mixer="{mixer}"': {"mixer": mixer} for mixer in ("hybrid", "linoss")}
MHC, EXPERTS = 'residual="mhc"', "experts=4"
_MODELS: dict[str, dict[str, Any]] = {**CONTEXTS, **MIXERS, MHC: {"residual": "mhc"}, EXPERTS: {"experts": 4}}
HORIZONS = (10, 50, 100)
STOCK_COLUMNS = [f">{table}" for table in STOCKS]
APART = 1e-4  # standard deviations between stream and batch, from which a tick counts as differing


def fit_model(setup: Setup, parts: Split, model: str, seed: int = 0, labels: str = "change") -> mt.Forecaster:
    config, epochs = mt.ModelConfig(**_MODELS[model]), 1 if setup.quick else None
    return mt.fit(
        *parts[:2],
        config=config,
        labels=labels,
        epochs=epochs,
        seed=seed,
        device=setup.device,
        progress=False,
    )


def timed_fit(setup: Setup, parts: Split, model: str) -> tuple[mt.Forecaster, float]:
    train, valid, test = parts
    fit_model(setup, (train[:1000], valid[:500], test), model)  # a first fit also loads libraries
    start = time.perf_counter()
    return fit_model(setup, parts, model), time.perf_counter() - start


def ics_of(forecast: pd.DataFrame, test: pd.DataFrame) -> list[float]:
    return mt.evaluate(forecast, test)["ic"].tolist()


def _state_bytes(model: mt.Forecaster) -> int:
    "A stream's memory without the ticks that it keeps for a swap, whose number is the user's choice."
    once, twice = (model.stream(swap_ticks=ticks).nbytes for ticks in (1024, 2048))
    return 2 * once - twice


def _stream_against_batch(model: mt.Forecaster, test: pd.DataFrame) -> Values:
    batch = model.predict(test)
    gaps = ((model.stream().replay(test) - batch).abs() / batch.std()).max(axis=1)
    return {"ic": ics_of(batch, test), "gap": gaps.max(), "apart": int((gaps > APART).sum())}


def score(setup: Setup, table: str, model: str, seed: int) -> Values:
    "The IC at each horizon."
    parts = setup.split(table)
    return {"ic": ics_of(fit_model(setup, parts, model, seed).predict(parts[2]), parts[2])}


def examine(setup: Setup, table: str, model: str) -> Values:
    "One fit from seed 0: its scores and costs, its audit, and how it streams, in float32 and in four bits."
    parts = setup.split(table)
    fitted, seconds = timed_fit(setup, parts, model)
    stream, test = fitted.to("cpu").stream(), parts[2]
    scores, latencies = mt.evaluate(fitted.predict(test), test), stream.latencies(test)
    values = _stream_against_batch(fitted, test) | {
        "half_interval": ((scores["ic_high"] - scores["ic_low"]) / 2).tolist(),
        "test_ticks": len(test),
        "fit_seconds": seconds,
        "parameters": sum(weight.numel() for weight in fitted.network.parameters()),
        "median_us": np.median(latencies),
        "p99_us": np.percentile(latencies, 99),
        "state_bytes": _state_bytes(fitted),
        "leaks": len(mt.audit(fitted, test[:6000], cuts=2).leaks),
    }
    if model in ("default", EXPERTS):
        for name, size in (("int4", 32), ("int4_rows", None)):
            found = _stream_against_batch(fitted.quantize(group_size=size), test)
            values |= {f"{name}_{field}": value for field, value in found.items()}
    return values


def timed_fits(model: str, tables: Sequence[str] = STOCKS) -> list[Job]:
    return [Job(examine, (table, model), timed=True) for table in tables]


def with_mean(values: Sequence[float]) -> list[str]:
    return [*map(cell, values), cell(np.mean(values))]
