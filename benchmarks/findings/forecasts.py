"""Measurements on real ticks. Each fits on a table's first 70% and scores its last 20%."""

import time
from typing import Any

import numpy as np
import pandas as pd

import ma_transformer as mt
from ma_transformer.research.deeplob import fit_deeplob

from .plain import HORIZONS, plain_forecasts
from .records import Values
from .samples import Setup, Split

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
APART = 1e-4  # standard deviations between stream and batch, from which a tick counts as differing


def _fit(setup: Setup, parts: Split, model: str, seed: int = 0, labels: str = "change") -> mt.Forecaster:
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


def _timed_fit(setup: Setup, parts: Split, model: str) -> tuple[mt.Forecaster, float]:
    train, valid, test = parts
    _fit(setup, (train[:1000], valid[:500], test), model)  # a first fit also loads libraries
    start = time.perf_counter()
    return _fit(setup, parts, model), time.perf_counter() - start


def _ics(forecast: pd.DataFrame, test: pd.DataFrame) -> list[float]:
    return mt.evaluate(forecast, test)["ic"].tolist()


def _stream_against_batch(model: mt.Forecaster, test: pd.DataFrame) -> Values:
    batch = model.predict(test)
    gaps = ((model.stream().replay(test) - batch).abs() / batch.std()).max(axis=1)
    return {"ic": _ics(batch, test), "gap": gaps.max(), "apart": int((gaps > APART).sum())}


def score(setup: Setup, table: str, model: str, seed: int) -> Values:
    "The IC at each horizon."
    parts = setup.split(table)
    return {"ic": _ics(_fit(setup, parts, model, seed).predict(parts[2]), parts[2])}


def rivals(setup: Setup, table: str) -> Values:
    "The same for ridge and trees, on plain inputs and on the model's."
    ticks = setup.ticks(table)
    train, valid, test = mt.split(ticks)
    forecasts = plain_forecasts(ticks) | mt.baselines(train, valid, test, which=("ridge", "trees"))
    return {"ticks": len(ticks)} | {name: _ics(forecast, test) for name, forecast in forecasts.items()}


def examine(setup: Setup, table: str, model: str) -> Values:
    "One fit from seed 0: its scores and costs, its audit, and how it streams, in float32 and in four bits."
    parts = setup.split(table)
    fitted, seconds = _timed_fit(setup, parts, model)
    stream, test = fitted.to("cpu").stream(), parts[2]
    scores, latencies = mt.evaluate(fitted.predict(test), test), stream.latencies(test)
    values = _stream_against_batch(fitted, test) | {
        "half_interval": ((scores["ic_high"] - scores["ic_low"]) / 2).tolist(),
        "test_ticks": len(test),
        "fit_seconds": seconds,
        "parameters": sum(weight.numel() for weight in fitted.network.parameters()),
        "median_us": np.median(latencies),
        "p99_us": np.percentile(latencies, 99),
        "state_bytes": stream.nbytes,
        "leaks": len(mt.audit(fitted, test[:6000], cuts=2).leaks),
    }
    if model in ("default", EXPERTS):
        for name, size in (("int4", 32), ("int4_rows", None)):
            found = _stream_against_batch(fitted.quantize(group_size=size), test)
            values |= {f"{name}_{field}": value for field, value in found.items()}
    return values


def classes(setup: Setup, table: str) -> Values:
    "The model's macro F1 at each horizon, when it is trained on classes."
    parts = setup.split(table)
    forecast = _fit(setup, parts, "default", labels="classes").predict(parts[2])
    return {"f1": mt.evaluate(forecast, parts[2])["f1"].tolist()}


def deeplob(setup: Setup, table: str) -> Values:
    "The same for DeepLOB."
    train, valid, test = setup.split(table)
    forecast = fit_deeplob(train, valid, HORIZONS, device=setup.device, epochs=1 if setup.quick else 50)(test)
    best_epoch = int(np.argmin(forecast.attrs["valid_losses"])) + 1
    return {"f1": mt.evaluate(forecast, test)["f1"].tolist(), "best_epoch": best_epoch}


def rates(setup: Setup, table: str, device: str) -> Values:
    "Labelled ticks a second: through the whole of our `fit`, and through DeepLOB's training steps alone."
    train, valid, _ = parts = setup.split(table)
    fitted, seconds = _timed_fit(setup, parts, "default")
    for rows in (256, 65_536 if device == "cuda" else 2048):  # the first is a warm-up
        predict = fit_deeplob(train[:rows], valid[:256], HORIZONS, device=device, epochs=1)
    return {
        "model": len(train) * fitted.history.index[-1] / seconds,
        "deeplob": predict(valid[:1]).attrs["ticks_per_second"],
    }
