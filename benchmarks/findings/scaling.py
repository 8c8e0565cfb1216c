"""What more ticks do to the IC, with and without attention, and what a hundred million of them cost."""

import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

import ma_transformer as mt
from ma_transformer.bench.timing import resident_bytes
from ma_transformer.data.folder import MANIFEST
from ma_transformer.data.simulate import best_score, simulate_chunks

from ..store import Finding, key_of
from ..tables import cell, markdown_table
from .forecasts import ics_of
from .job import Job, Values
from .samples import Setup, Split

TABLE, SEEDS = "long/silver.parquet", (0, 1, 2)
TICKS = (100_000, 700_000, 4_200_000)
MODELS: dict[str, dict[str, Any]] = {
    "no attention": {"pattern": mt.Window(0)},
    "default": {},
    "large": {"width": 128, "layers": 4, "heads": 4, "pattern": mt.Window(255), "decay": True},
}
HUGE_TICKS, DEVICES = 100_000_000, ("cpu", "cuda")


@cache
def _parts(setup: Setup) -> Split:
    ticks = mt.read_ticks(setup.samples / TABLE)
    train, valid, test = mt.split(ticks[:2000] if setup.quick else ticks)
    return train, valid, test


def learn(setup: Setup, model: str, ticks: int, seed: int) -> Values:
    "The test IC at each horizon, after a fit on the last `ticks` of the training part."
    (train, valid, test), config = _parts(setup), mt.ModelConfig(**MODELS[model])
    fitted = mt.fit(train[-ticks:], valid, config=config, seed=seed, device=setup.device, progress=False)
    return {"ic": ics_of(fitted.predict(test), test)}


def timed_default(setup: Setup, device: str) -> Values:
    "A fit of all the training ticks with no settings."
    train, valid, test = _parts(setup)
    start, busy = time.perf_counter(), time.process_time()
    fitted = mt.fit(train, valid, device=device, progress=False)
    seconds = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - busy}
    return seconds | {"ic": ics_of(fitted.predict(test), test), "epochs": fitted.training["epochs"]}


def _fit_folder(folder: Path, device: str) -> Values:
    valid, test = (mt.simulate_ticks(min(len(mt.open_ticks(folder)), 500_000), seed) for seed in (1, 2))
    idle, start = resident_bytes("VmHWM"), time.perf_counter()
    fitted = mt.fit(mt.open_ticks(folder), valid, device=device, progress=False)
    values = {
        "seconds": time.perf_counter() - start,
        "idle_bytes": idle,
        "fit_bytes": resident_bytes("VmHWM"),
    }
    return values | {"share": np.mean(ics_of(fitted.predict(test), test)) / best_score(test).mean()}


def _convert_part(folder: Path, ticks: int, number: int) -> Any:
    "Each part starts on a later day than the one before it ends, so their files have different names."
    later = pd.Timedelta(days=number * (ticks // 500_000 + 2))
    mt.convert_ticks(
        (part.assign(time=part["time"] + later) for part in simulate_chunks(ticks, 10 + number)), folder
    )
    return json.loads((folder / MANIFEST).read_bytes())


def huge(setup: Setup, ticks: int, device: str) -> Values:
    "The time and the peak host memory of a new process that fits a converted folder of simulated ticks."
    spawn, count = multiprocessing.get_context("spawn"), 2 if setup.quick else 16
    with tempfile.TemporaryDirectory() as scratch:
        first, *others = folders = [Path(scratch, str(number)) for number in range(count)]
        with ProcessPoolExecutor(mp_context=spawn) as side_by_side:
            sizes = [5000 if setup.quick else ticks // count] * count
            manifests = list(side_by_side.map(_convert_part, folders, sizes, range(count)))
        for folder in others:
            for file in list(folder.rglob("*.parquet")):
                os.renames(file, first / file.relative_to(folder))
        pieces = [piece for manifest in manifests for piece in manifest["pieces"]]
        (first / MANIFEST).write_text(json.dumps(manifests[0] | {"pieces": pieces}))
        with ProcessPoolExecutor(1, spawn) as new:
            return new.submit(_fit_folder, first, device).result()


FINDINGS = {
    "scaling": [
        Job(learn, (model, ticks, seed), "cuda")
        for ticks in TICKS[::-1]
        for model in MODELS
        for seed in SEEDS
    ],
    "long-fit": [Job(timed_default, (device,), device, timed=True) for device in DEVICES],
    "huge-fit": [Job(huge, (HUGE_TICKS, device), device, timed=True, simulated=True) for device in DEVICES],
}


def scaling_ics(scaling: Finding, model: str) -> NDArray[np.float64]:
    "[ticks, seed]"
    return np.array([[scaling.mean("ic", "learn", model, ticks, seed) for seed in SEEDS] for ticks in TICKS])


def scaling_plot(scaling: Finding) -> Figure:
    figure, ax = plt.subplots(figsize=(6, 3), dpi=90, layout="constrained")
    for model in MODELS:
        ics = scaling_ics(scaling, model)
        ax.plot(TICKS, ics.mean(1), marker="o", label=model)
        ax.fill_between(TICKS, ics.min(1), ics.max(1), alpha=0.2)
    ax.set(xscale="log", xlabel="ticks trained on", ylabel="test IC")
    ax.set_xticks(TICKS, [f"{ticks:,}" for ticks in TICKS], minor=False)
    ax.legend()
    return figure


def scaling_table(scaling: Finding) -> str:
    lines = [[model, *(cell(ic, ".4f") for ic in scaling_ics(scaling, model).mean(1))] for model in MODELS]
    return markdown_table(["mean test IC, by ticks trained on", *(f">{ticks:,}" for ticks in TICKS)], lines)


def long_fit_table(long_fit: Finding) -> str:
    fields = {"ic": ".4f", "epochs": ".0f", "seconds": ".0f", "cpu_seconds": ".0f"}
    lines = [
        [device, *(cell(long_fit.mean(name, "timed_default", device), form) for name, form in fields.items())]
        for device in DEVICES
    ]
    return markdown_table(["device", ">test IC", ">epochs", ">seconds", ">seconds of all cores"], lines)


def huge_table(huge_fit: Finding) -> str:
    lines = []
    for device in (each for each in DEVICES if key_of("huge", HUGE_TICKS, each) in huge_fit.rows):
        seconds, idle, peak, share = (
            huge_fit.mean(name, "huge", HUGE_TICKS, device)
            for name in ("seconds", "idle_bytes", "fit_bytes", "share")
        )
        sizes = (cell(size / 1e9, ".1f") for size in (idle, peak))
        lines.append([device, cell(seconds, ".0f"), *sizes, cell(share, ".1%")])
    header = ["device", ">seconds", ">host GB before", ">host GB at most", ">share of the best IC"]
    return markdown_table(header, lines)
