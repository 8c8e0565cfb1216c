"""Measure what the findings page shows. A second run does only what the first left undone."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ma_transformer.engine import pick_device

from .parts import PARTS, SIMULATED, jobs_of
from .records import DEVICES, FOLDER, Records, latest_records, results_file
from .runner import pending, run
from .samples import Setup, pack_samples


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.findings", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default, all")
    add("--samples", type=Path, metavar="DIR", help="the folder of the samples, as the page lists them")
    add("--device", choices=DEVICES, default="cpu", help="cuda also takes the scores that need only a CPU")
    add("--results", type=Path, metavar="DIR", default=FOLDER, help="by default, benchmarks/")
    add("--processes", type=int, metavar="N", default=os.cpu_count() or 1, help="for what is not timed")
    add("--timed", action="store_true", help="only what needs the machine to itself")
    add("--again", action="store_true", help="also repeat what this code has measured before")
    add("--list", action="store_true", help="only print what is left to measure")
    add("--quick", action="store_true", help="a trial on a few ticks, into a file that no page reads")
    add("--pack", type=Path, metavar="DIR", help="only write the samples there, for another machine")
    return parser


def main(words: Sequence[str]) -> int:
    parser = _parser()
    args = parser.parse_intermixed_args(words)
    parts = args.parts or list(PARTS)
    if unknown := [name for name in parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    if args.processes < 1:
        parser.error(f"--processes must be at least 1, not {args.processes}")
    needs_samples = args.pack or not (args.list or set(parts) <= set(SIMULATED))
    if needs_samples and not (args.samples and args.samples.is_dir()):
        parser.error("--samples must name the folder of the samples")
    try:
        if args.pack:
            pack_samples(args.samples, args.pack)
            return 0
        records = Records.open(results_file(args.results, args.device, args.quick))
        known = latest_records(args.results, args.quick)
        pick_device("cpu" if args.list else args.device)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    jobs = [job for job in jobs_of(args.parts, args.device) if job.timed or not args.timed]
    jobs = jobs if args.again else pending(jobs, known)
    if args.list:
        print(*(job.key for job in jobs), f"{len(jobs)} left to measure", sep="\n")
        return 0
    failed = run(jobs, Setup(args.samples or Path(), quick=args.quick), records, args.processes)
    print(
        f"{len(jobs) - len(failed)} measured into {records.path}",
        *(f"failed: {key}" for key in failed),
        sep="\n",
    )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
