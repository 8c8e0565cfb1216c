"""Whether memory or error builds up over millions of simulated ticks. For Linux only."""

import itertools
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import ma_transformer as mt
from ma_transformer.bench.timing import resident_bytes
from ma_transformer.data.simulate import simulate_chunks

from ..store import Finding
from ..tables import cell, markdown_table
from .job import Job, Values
from .samples import Setup

MEMORY_TICKS, SOAK_PUSHES = (2_000_000, 20_000_000), 10_000_000


def _convert(folder: Path, ticks: int) -> Values:
    idle = resident_bytes("VmHWM")
    mt.convert_ticks(simulate_chunks(ticks, symbols=2, levels=1), folder)
    return {"idle_bytes": idle, "convert_bytes": resident_bytes("VmHWM")}


def _train(folder: Path) -> Values:
    train, valid, _ = mt.split(mt.open_ticks(folder))
    config = mt.ModelConfig(width=8, layers=1, heads=1, ff_mult=1, pattern=mt.Window(15))
    model = mt.fit(train, valid, 10, config=config, epochs=1, batch_ticks=8192, device="cpu", progress=False)
    return {"fit_bytes": resident_bytes("VmHWM"), "epochs": float(model.history.index[-1])}


def memory(setup: Setup, ticks: int) -> Values:
    "The peak memory of a new process that converts the ticks, and of another that trains on their folder."
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as new,
    ):
        folder = Path(scratch, "ticks")
        converted = new.submit(_convert, folder, ticks // 1000 if setup.quick else ticks).result()
        return converted | new.submit(_train, folder).result()


def soak(setup: Setup, pushes: int) -> Values:
    "In ten parts each: the stream's distance from batch along four sessions, and its memory along one."
    pushes //= 1000 if setup.quick else 1
    train, valid = mt.simulate_ticks(3000 if setup.quick else 30_000, seed=1), mt.simulate_ticks(5000, seed=2)
    model = mt.fit(train, valid, epochs=2, device="cpu", progress=False)
    ticks, stream = mt.simulate_ticks(pushes // 10, sessions=4), model.stream()
    batch = model.predict(ticks)
    gaps = ((stream.replay(ticks) - batch).abs() / batch.std()).max(axis=1).to_numpy()
    rows = itertools.cycle(list(ticks[stream.columns][:50_000].to_numpy(np.float64).copy(order="C")))
    stream.reset()
    resident = []
    for start in range(0, pushes, pushes // 10):
        for tick in range(start, start + pushes // 10):
            stream.push(tick * 10**6, next(rows))
        resident.append(resident_bytes("VmRSS"))
    return {"gaps": gaps.reshape(4, 10, -1).max(axis=(0, 2)).tolist(), "resident_bytes": resident}


FINDINGS = {
    "memory": [Job(memory, (ticks,), simulated=True) for ticks in reversed(MEMORY_TICKS)],
    "soak": [Job(soak, (SOAK_PUSHES,), simulated=True)],
}


def memory_table(memory: Finding) -> str:
    lines = [
        [f"{ticks:,}"]
        + [
            cell(memory.mean(f"{step}_bytes", "memory", ticks) / 1e6, ",.0f")
            for step in ("idle", "convert", "fit")
        ]
        + [cell(memory.mean("epochs", "memory", ticks), ".2f")]
        for ticks in MEMORY_TICKS
    ]
    header = [">ticks", ">after the imports, MB", ">`convert_ticks`, MB", ">`fit`, MB", ">epochs trained"]
    return markdown_table(header, lines)


def soak_table(soak: Finding) -> str:
    gaps, resident = (
        np.atleast_1d(soak.get(name, "soak", SOAK_PUSHES)) for name in ("gaps", "resident_bytes")
    )
    lines = [
        [f"stream less batch, at most, in four sessions of {SOAK_PUSHES // 40:,} ticks"]
        + [cell(gaps[n], ".1e") for n in (0, -1)],
        [f"resident kB, in one session of {SOAK_PUSHES:,} ticks"]
        + [cell(resident[n] / 1e3, ",.0f") for n in (0, -1)],
    ]
    return markdown_table(["the default model", ">first tenth", ">last tenth"], lines)
