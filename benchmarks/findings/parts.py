"""Which measurements each table of the docs needs. Tables that name the same one share it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .forecasts import CONTEXTS, EXPERTS, MHC, MIXERS, classes, deeplob, examine, rates, rivals, score
from .gestures import dlinoss, warping
from .long_runs import memory, soak
from .records import DEVICES, Values, key_of
from .samples import EARLY, SAMPLES, STOCKS


class Job(NamedTuple):
    measure: Callable[..., Values]
    arguments: tuple[object, ...] = ()
    device: str = "cpu"
    timed: bool = False  # whether it needs the machine to itself

    @property
    def key(self) -> str:
        return key_of(self.measure.__name__, *self.arguments)


SEEDS, GESTURE_SEEDS = (0, 1, 2), range(5)
MARKETS = (*(name for name in SAMPLES if name not in STOCKS), f"Binance{EARLY}", f"HistData{EARLY}")
CONTEXT_RUNS = (*((model, 0) for model in CONTEXTS), ("default", 1))
MEMORY_TICKS, SOAK_PUSHES = (2_000_000, 20_000_000), 10_000_000


def _timed(model: str, tables: Sequence[str] = STOCKS) -> list[Job]:
    return [Job(examine, (table, model), timed=True) for table in tables]


# Untimed jobs start in this order: the long ones first, and the contexts once DeepLOB has had the GPU.
PARTS: dict[str, list[Job]] = {
    "memory": [Job(memory, (ticks,)) for ticks in reversed(MEMORY_TICKS)],
    "soak": [Job(soak, (SOAK_PUSHES,))],
    "deeplob": [Job(measure, (table,), "cuda") for measure in (deeplob, classes) for table in STOCKS],
    "stocks": [
        *_timed("default"),
        *(Job(score, (table, "default", seed)) for seed in SEEDS[1:] for table in STOCKS),
        *(Job(rivals, (table,)) for table in STOCKS),
    ],
    "mhc": [*_timed("default"), *_timed(MHC)],
    "four-bits": [*_timed("default"), Job(examine, ("AMZN", EXPERTS))],
    "markets": [job for name in MARKETS for job in (Job(score, (name, "default", 0)), Job(rivals, (name,)))],
    "context": [Job(score, (table + EARLY, *run), "cuda") for run in CONTEXT_RUNS for table in STOCKS],
    "oscillators": [
        *_timed("default"),
        *(job for model in MIXERS for job in _timed(model, STOCKS[:1])),
        *(Job(score, (table, model, 0)) for model in MIXERS for table in STOCKS[1:]),
    ],
    "rates": [Job(rates, ("AMZN", device), device, timed=True) for device in DEVICES],
    "gestures": [Job(warping), *(Job(dlinoss, (seed,)) for seed in GESTURE_SEEDS)],
}
SIMULATED = ("memory", "soak")  # these need no samples


def jobs_of(parts: Sequence[str], device: str) -> list[Job]:
    """What a run on `device` does of these parts; with none named, of all.

    A run on a GPU also takes the scores that need only a CPU, for the cores that would stand idle. It leaves
    out what describes the CPU machine: the times, and unless they are named, the long runs.
    """
    parts = parts or [name for name in PARTS if device == "cpu" or name not in SIMULATED]
    jobs = dict.fromkeys(job for name in parts for job in PARTS[name])
    return [job for job in jobs if job.device == device or (device == "cuda" and not job.timed)]
