"""Measure suites and findings into their files. One failure does not stop the others."""

import hashlib
import math
import multiprocessing
import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

import ma_transformer as mt
from ma_transformer.bench.machine import describe
from ma_transformer.bench.results import Results, Row, read_results

from .findings.job import Job
from .findings.samples import Setup
from .store import read_finding, results_file, store_row
from .timings import PRECOMPILE, RUNS

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def _bench(arguments: str, device: str, seconds: float, **options: Any) -> tuple[Results | None, bool]:
    "`ma-transformer bench` in a process of its own: its finished cases, and whether all went well."
    with TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "ma_transformer.cli", "bench", *arguments.split()]
        command += ["--device", device, "--out-dir", scratch]
        try:
            passed = subprocess.run(command, timeout=seconds, check=False, **options).returncode == 0
        except subprocess.TimeoutExpired:
            print(f"{arguments}: stopped after {seconds:g} s; --seconds allows more", file=sys.stderr)
            passed = False
        return next(map(read_results, sorted(Path(scratch).glob("*.jsonl"))), None), passed


def run_suites(names: Sequence[str], device: str, folder: Path, seconds: float, processes: int) -> list[str]:
    "Returns the names that failed. Their finished cases go to `NAME.partial.jsonl`, beside a whole run."
    if device == "cuda":
        env = os.environ | _ONE_THREAD | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
        once = partial(_bench, device=device, seconds=seconds, env=env, stdout=subprocess.DEVNULL)
        with ThreadPoolExecutor(processes) as pool:
            list(
                pool.map(
                    once, [f"{run} --repeats 1 --warmup 0" for n in names for run in PRECOMPILE.get(n, ())]
                )
            )
    failed = []
    for name in names:
        print(f"=== {name}", flush=True)
        results, passed = _bench(RUNS[name][device], device, seconds)
        if results:
            whole = results_file(folder, results.run["machine"], name)
            part = whole.with_suffix(".partial.jsonl")
            results.save(whole if passed else part)
            print(f"Stored in {whole if passed else part}", flush=True)
            if passed:
                part.unlink(missing_ok=True)
        if not passed:
            failed.append(name)
    return failed


def code_digest() -> str:
    "It changes with the source of the package, of its engine or of the findings."
    here = Path(__file__).parent
    modules = (folder.rglob("[!_]*.py") for folder in (Path(mt.__file__).parent, here / "findings"))
    files = [file for found in (*modules, (here.parent / "csrc").rglob("*.*")) for file in sorted(found)]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


def _rounded(value: Any) -> Any:
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    if isinstance(value, float | np.floating):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value


def _measure(job: Job, setup: Setup) -> Row:
    start, values = time.perf_counter(), job.measure(replace(setup, device=job.device), *job.arguments)
    return {
        "case": job.key,
        "values": {name: _rounded(np.asarray(value).tolist()) for name, value in values.items()},
        "machine": describe(torch.device(job.device)),
        "seconds": round(time.perf_counter() - start, 1),
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def _outcomes(jobs: Sequence[Job], setup: Setup, processes: int) -> Iterator[tuple[Job, Callable[[], Row]]]:
    "The timed jobs one by one, with every thread; then the others side by side, with one thread each."
    alone = [job for job in jobs if job.timed or processes == 1]
    yield from ((job, partial(_measure, job, setup)) for job in alone)
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
    try:
        with patch.dict(os.environ, _ONE_THREAD):  # a process starts when it is first given work
            futures = {pool.submit(_measure, job, setup): job for job in jobs if job not in alone}
        yield from ((futures[future], future.result) for future in as_completed(futures))
    finally:
        pool.shutdown(cancel_futures=True)


def pending(name: str, jobs: Sequence[Job], folder: Path) -> list[Job]:
    "The jobs of a finding that this very code has not measured."
    code, rows = code_digest(), read_finding(name, folder).rows
    return [job for job in jobs if rows.get(job.key, {}).get("code") != code]


def command_of(name: str, job: Job) -> str:
    "The command that makes this measurement again."
    flags = " --samples DIR" * (not job.simulated) + " --device cuda" * (job.device == "cuda")
    return f"python -m benchmarks {name}{flags}"


def run_findings(findings: dict[str, list[Job]], setup: Setup, folder: Path, processes: int) -> list[str]:
    "Returns the keys that failed. A job is measured once, and stored at once in each finding that has it."
    jobs = list(dict.fromkeys(job for own in findings.values() for job in own))
    code, start, failed = code_digest(), time.perf_counter(), []
    for done, (job, outcome) in enumerate(_outcomes(jobs, setup, processes), 1):
        try:
            row = outcome() | {"code": code}
        except Exception as error:
            why = str(error) if isinstance(error, FileNotFoundError) else traceback.format_exc()
            print(f"{job.key} failed: {why}", file=sys.stderr, flush=True)
            failed.append(job.key)
            continue
        for name in (name for name, own in findings.items() if job in own):
            store_row(folder, name, command_of(name, job), row)
        print(f"{done}/{len(jobs)} at {time.perf_counter() - start:.0f} s: {job.key}", flush=True)
    return failed
