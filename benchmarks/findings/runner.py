"""Run the measurements that this code has not made yet, and store each as it ends."""

import hashlib
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

import ma_transformer as mt
from ma_transformer.bench.machine import describe

from .parts import Job
from .records import FOLDER, Records, Values
from .samples import Setup

Outcome = tuple[Values, Values]  # what was measured, and where


def code_digest() -> str:
    "It changes with the source of the package, of its engine or of these measurements."
    modules = (folder.rglob("[!_]*.py") for folder in (Path(mt.__file__).parent, Path(__file__).parent))
    files = [file for found in (*modules, (FOLDER.parent / "csrc").rglob("*.*")) for file in sorted(found)]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


def _measure(job: Job, setup: Setup) -> Outcome:
    start, values = time.perf_counter(), job.measure(replace(setup, device=job.device), *job.arguments)
    machine = describe(torch.device(job.device))
    return values, {"machine": machine, "seconds": round(time.perf_counter() - start, 1)}


def _outcomes(
    jobs: Sequence[Job], setup: Setup, processes: int
) -> Iterator[tuple[Job, Callable[[], Outcome]]]:
    "The timed jobs one by one, with every thread; then the others side by side, with one thread each."
    alone = [job for job in jobs if job.timed or processes == 1]
    yield from ((job, partial(_measure, job, setup)) for job in alone)
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
    try:
        with patch.dict(os.environ, one_thread):  # a process starts when it is first given work
            futures = {pool.submit(_measure, job, setup): job for job in jobs if job not in alone}
        yield from ((futures[future], future.result) for future in as_completed(futures))
    finally:
        pool.shutdown(cancel_futures=True)


def pending(jobs: Sequence[Job], records: dict[str, Values]) -> list[Job]:
    "The jobs that this very code has not measured."
    code = code_digest()
    return [job for job in jobs if records.get(job.key, {}).get("code") != code]


def run(jobs: Sequence[Job], setup: Setup, records: Records, processes: int) -> list[str]:
    "Returns the keys of the jobs that failed. One failure does not stop the others."
    code, start, failed = code_digest(), time.perf_counter(), []
    for done, (job, outcome) in enumerate(_outcomes(jobs, setup, processes), 1):
        try:
            values, origin = outcome()
        except Exception as error:
            why = str(error) if isinstance(error, FileNotFoundError) else traceback.format_exc()
            print(f"{job.key} failed: {why}", file=sys.stderr, flush=True)
            failed.append(job.key)
            continue
        records.add(
            job.key, values, **origin, code=code, time=datetime.now(UTC).isoformat(timespec="seconds")
        )
        print(f"{done}/{len(jobs)} at {time.perf_counter() - start:.0f} s: {job.key}", flush=True)
    return failed
