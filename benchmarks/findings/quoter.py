"""The quoting backtest beside hftbacktest: the same fills, the time that each takes, and memory on disk."""

import multiprocessing
import os
import subprocess
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import ma_transformer as mt
from ma_transformer.bench.timing import resident_bytes
from ma_transformer.data.schema import time_ns
from ma_transformer.data.simulate import simulate_chunks
from ma_transformer.trading.results import Backtest

from ..store import Finding
from ..tables import cell, markdown_table
from .job import Job, Values
from .long_runs import MEMORY_TICKS
from .samples import Setup

TICK_SIZES, LATENCIES = {"AMZN": 0.01, "ES": 0.25, "simulated": 0.01}, ("1ms", "10ms")
_LIMIT, _THRESHOLD, _REPEATS = 5, 0.3, 15


def _with_signal(ticks: pd.DataFrame) -> pd.DataFrame:
    "The imbalance of the best sizes stands in for a forecast."
    bids, asks = ticks["bid_sz_00"], ticks["ask_sz_00"]
    return ticks.assign(imbalance=(bids - asks) / (bids + asks))


def _quote(ticks: Any, latency: str) -> Backtest:
    policy = mt.Quote(_LIMIT)
    return mt.backtest("imbalance", ticks, latency=latency, fee_bps=0, policy=policy, threshold=_THRESHOLD)


def _peer(**job: Any) -> dict[str, Any]:
    if not (python := os.environ.get("MA_HFTBACKTEST")):
        raise FileNotFoundError("set MA_HFTBACKTEST to the python of an environment that has hftbacktest")
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch, "job.npz"), Path(scratch, "result.npz")
        np.savez(files[0], **job)
        subprocess.run([python, Path(__file__).parents[1] / "hftbacktest_peer.py", *files], check=True)
        return dict(np.load(files[1]))


def _raw_events(ticks: pd.DataFrame) -> Any:
    "The export with every book in it, crossed or not."
    with patch("ma_transformer.trading.hftbacktest.FlawFinder", lambda: lambda _: np.zeros(len(ticks))):
        return mt.to_hftbacktest(ticks)


def beside_hftbacktest(setup: Setup, table: str, latency: str) -> Values:
    "Ours is timed from the table to the result, and hftbacktest from events that are already made."
    rows, tick_size = 2000 if setup.quick else 2_000_000, TICK_SIZES[table]
    ticks = _with_signal(mt.simulate_ticks(rows, levels=1) if table == "simulated" else setup.ticks(table))
    with patch("pyarrow.cpu_count", lambda: 1):  # the threads that check a table
        seconds = np.median(timeit.repeat(lambda: _quote(ticks, latency), number=1, repeat=_REPEATS))
    trades = _quote(ticks, latency).trades.query("passive")
    ours = set(zip(time_ns(trades), trades["quantity"], (trades["price"] / tick_size).round(), strict=True))

    stamps = ticks.drop_duplicates("time", keep="last")
    best, signal = stamps[["bid_px_00", "ask_px_00"]].to_numpy(), stamps["imbalance"].to_numpy()
    sound = best[:, 0] < best[:, 1]
    wanted = np.c_[signal >= -_THRESHOLD, signal <= _THRESHOLD]
    job = {
        "times": time_ns(stamps),
        "latency": pd.Timedelta(latency).value,
        "tick_size": tick_size,
        "limit": _LIMIT,
    }
    peer = raw = _peer(events=mt.to_hftbacktest(ticks), wanted=wanted & sound[:, None], repeats=3, **job)
    crossed = time_ns(ticks)[ticks["bid_px_00"] >= ticks["ask_px_00"]]
    if len(crossed):
        raw = _peer(events=_raw_events(ticks), wanted=wanted, repeats=1, **job)
    theirs, theirs_raw = (set(map(tuple, run["fills"])) for run in (peer, raw))
    return {
        "ticks": len(ticks),
        "fills": [len(ours), len(theirs)],
        "same_fills": len(ours & theirs) / max(len(ours), len(theirs)),
        "raw_fills": len(theirs_raw),
        "same_raw_fills": len(ours & theirs_raw) / max(len(ours), len(theirs_raw)),
        "raw_fills_while_crossed": int(np.isin(raw["fills"][:, 0], crossed).sum()),
        "raw_fills_not_ours": len(theirs_raw - ours),
        "same_prices": (np.abs(peer["best"] - best)[sound] < tick_size / 100).all(axis=1).mean(),
        "ours_seconds": seconds,
        "peer_seconds": float(peer["seconds"]),
    }


def _quote_folder(folder: Path) -> Values:
    idle, start = resident_bytes("VmHWM"), time.perf_counter()
    fills = len(_quote(mt.open_ticks(folder), "1ms").trades)
    return {"seconds": time.perf_counter() - start, "fills": fills, "bytes": resident_bytes("VmHWM") - idle}


def on_disk(setup: Setup, ticks: int) -> Values:
    "The time, and the memory beyond the imports, of a new process that quotes on a converted folder."
    chunks = simulate_chunks(ticks // 1000 if setup.quick else ticks, levels=1)
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, spawn) as new:
        mt.convert_ticks(map(_with_signal, chunks), folder := Path(scratch, "ticks"))
        return new.submit(_quote_folder, folder).result()


FINDINGS = {
    "quoter": [
        Job(beside_hftbacktest, (table, latency), timed=True, simulated=table == "simulated")
        for table in TICK_SIZES
        for latency in LATENCIES[: 1 if table == "simulated" else None]
    ],
    "quoter-on-disk": [Job(on_disk, (ticks,), timed=True, simulated=True) for ticks in MEMORY_TICKS],
}


def peer_table(quoter: Finding) -> str:
    lines = []
    for job in FINDINGS["quoter"]:
        ticks, same, ours, peer = (
            quoter.mean(name, job.key) for name in ("ticks", "same_fills", "ours_seconds", "peer_seconds")
        )
        fills = [cell(quoter.get("fills", job.key), ",.0f"), cell(same, ".1%")]
        rates = [cell(ticks / seconds / 1e6, ".1f") for seconds in (ours, peer)]
        lines.append(
            [*map(str, job.arguments), cell(ticks, ",.0f"), *fills, *rates, cell(peer / ours, ".1f")]
        )
    header = ["table", "latency", ">ticks", ">fills, ours / theirs", ">the same"]
    return markdown_table([*header, ">ours, million ticks/s", ">hftbacktest", ">ratio"], lines)


def raw_table(quoter: Finding) -> str:
    forms = {
        "raw_fills": ",.0f",
        "same_raw_fills": ".1%",
        "raw_fills_not_ours": ",.0f",
        "raw_fills_while_crossed": ",.0f",
    }
    lines = [
        [*map(str, job.arguments), *(cell(quoter.mean(name, job.key), form) for name, form in forms.items())]
        for job in FINDINGS["quoter"]
        if not job.simulated
    ]
    header = ["table", "latency", ">their fills", ">the same", ">theirs alone", ">theirs on a crossed book"]
    return markdown_table(header, lines)


def on_disk_table(found: Finding) -> str:
    lines = []
    for ticks in MEMORY_TICKS:
        fills, size, seconds = (found.mean(name, "on_disk", ticks) for name in ("fills", "bytes", "seconds"))
        rate = cell(ticks / seconds / 1e6, ".1f")
        lines.append([f"{ticks:,}", cell(fills, ",.0f"), cell(size / 1e6, ",.0f"), rate])
    return markdown_table([">ticks", ">fills", ">MB beyond the imports", ">million ticks/s"], lines)
