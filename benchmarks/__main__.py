"""Measure what the docs show, each suite or finding into a file of its own."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ma_transformer.bench.machine import pick_device

from .findings import all_findings
from .findings.job import Job
from .findings.samples import Setup, pack_samples
from .runner import pending, run_findings, run_suites
from .store import RESULTS
from .timings import RUNS


def _parser(names: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"{', '.join(names)}; `suites` (the default), or `findings`")
    add(
        "--device",
        choices=("cpu", "cuda"),
        default="cpu",
        help="cuda also takes the scores that need only a CPU",
    )
    add("--results", type=Path, metavar="DIR", help="by default, benchmarks/results/")
    add("--list", action="store_true", help="only print what would be measured")
    add("--processes", type=int, metavar="N", default=os.cpu_count() or 1, help="for what is not timed")
    add("--seconds", type=float, default=600, help="the limit for each suite")
    add = parser.add_argument_group("for findings").add_argument
    add("--samples", type=Path, metavar="DIR", help="the folder of the samples, as the docs list them")
    add("--timed", action="store_true", help="only what needs the machine to itself")
    add("--again", action="store_true", help="also repeat what this code has measured before")
    add("--quick", action="store_true", help="a trial on a few ticks, by default into outputs/trial/")
    add("--pack", type=Path, metavar="DIR", help="only write the samples there, for another machine")
    return parser


def jobs_on(device: str, jobs: Sequence[Job]) -> list[Job]:
    "A run on a GPU also takes the untimed jobs that need only a CPU, for the cores that would stand idle."
    return [job for job in jobs if job.device == device or (device == "cuda" and not job.timed)]


def _choose(names: Sequence[str], device: str, findings: dict[str, list[Job]]) -> list[str]:
    "The names, with `suites` and `findings` spelled out. On a GPU, the latter has no long runs on the CPU."
    able = [name for name in RUNS if device in RUNS[name]]
    able += [name for name, jobs in findings.items() if jobs_on(device, jobs)]
    long_runs = [
        n for n, jobs in findings.items() if all(job.simulated and job.device != device for job in jobs)
    ]
    groups = {
        "suites": [name for name in able if name in RUNS],
        "findings": [name for name in able if name in findings and name not in long_runs],
    }
    if both := RUNS.keys() & findings.keys():
        raise ValueError(f"{min(both)} is the name of a suite and of a finding; rename one")
    for name in names:
        if name not in (*able, *groups):
            raise ValueError(f"there is no {name!r} with --device {device}; choose from {', '.join(able)}")
    return list(dict.fromkeys(member for name in names for member in groups.get(name, [name])))


def main(words: Sequence[str]) -> int:
    findings = all_findings()
    parser = _parser([*RUNS, *findings])
    args = parser.parse_intermixed_args(words)
    folder = args.results or (Path("outputs/trial") if args.quick else RESULTS)
    try:
        if args.processes < 1:
            raise ValueError(f"--processes must be at least 1, not {args.processes}")
        names = _choose(args.names or ["suites"], args.device, findings)
        suites, todo = [name for name in names if name in RUNS], {}
        if suites and args.quick:
            raise ValueError("--quick is for findings; try a suite with `ma-transformer bench`")
        for name in (name for name in names if name in findings):
            jobs = [job for job in jobs_on(args.device, findings[name]) if job.timed or not args.timed]
            todo[name] = jobs if args.again else pending(name, jobs, folder)
        if args.list:
            print(*suites, *(f"{name}: {job.key}" for name in todo for job in todo[name]), sep="\n")
            return 0
        needs_samples = args.pack or not all(job.simulated for jobs in todo.values() for job in jobs)
        if needs_samples and not (args.samples and args.samples.is_dir()):
            raise ValueError("--samples must name the folder of the samples")
        if args.pack:
            pack_samples(args.samples, args.pack)
            return 0
        pick_device(args.device)
        folder.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    failed = run_suites(suites, args.device, folder, args.seconds, args.processes)
    failed += run_findings(todo, Setup(args.samples or Path(), quick=args.quick), folder, args.processes)
    print(f"The results are in {folder}", *(f"failed: {name}" for name in failed), sep="\n")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
