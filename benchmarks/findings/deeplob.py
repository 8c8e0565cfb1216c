"""The default model against DeepLOB: their scores on classes, and their rates of training."""

import numpy as np

import ma_transformer as mt
from ma_transformer.research.deeplob import fit_deeplob

from ..store import Finding
from ..tables import cell, markdown_table
from .forecasts import HORIZONS, fit_model, timed_fit
from .job import Job, Values
from .samples import STOCKS, Setup


def classes(setup: Setup, table: str) -> Values:
    "The model's macro F1 at each horizon, when it is trained on classes."
    parts = setup.split(table)
    forecast = fit_model(setup, parts, "default", labels="classes").predict(parts[2])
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
    fitted, seconds = timed_fit(setup, parts, "default")
    for rows in (256, 65_536 if device == "cuda" else 2048):  # the first is a warm-up
        predict = fit_deeplob(train[:rows], valid[:256], HORIZONS, device=device, epochs=1)
    return {
        "model": len(train) * fitted.history.index[-1] / seconds,
        "deeplob": predict(valid[:1]).attrs["ticks_per_second"],
    }


FINDINGS = {
    "deeplob": [Job(measure, (table,), "cuda") for measure in (deeplob, classes) for table in STOCKS],
    "rates": [Job(rates, ("AMZN", device), device, timed=True) for device in ("cpu", "cuda")],
}


def deeplob_table(deeplob: Finding) -> str:
    lines = []
    for table in STOCKS:
        scores = (cell(deeplob.get("f1", who, table)) for who in ("classes", "deeplob"))
        lines.append([table, *scores, cell(deeplob.get("best_epoch", "deeplob", table), ".0f")])
    return markdown_table(
        ["macro F1 at 10 / 50 / 100 ticks", "the model", "DeepLOB", ">its best epoch"], lines
    )


def rates_table(rates: Finding) -> str:
    lines = []
    for device, name in (("cpu", "CPU"), ("cuda", "GPU")):
        ours, theirs = (rates.mean(who, "rates", "AMZN", device) for who in ("model", "deeplob"))
        lines.append([name, cell(ours, ",.0f"), cell(theirs, ",.0f"), cell(ours / theirs, ".0f")])
    return markdown_table(["labelled ticks a second, on AMZN", ">the model", ">DeepLOB", ">ratio"], lines)
