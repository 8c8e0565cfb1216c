"""python -m benchmarks.headlines [README.md]: print the headline figures, or refresh them in that file."""

import re
import sys
from pathlib import Path

from ma_transformer.bench.tables import standings
from ma_transformer.files import atomic_write

from .findings.rivals import rivals_table
from .findings.samples import STOCKS
from .store import RESULTS, Timings, read_finding, read_timings
from .tables import MISSING, markdown_table

_PATTERNS = {
    "tick": "a window of 128 ticks",
    "timed": "a window in time",
    "financial": "`Financial()`, 10,000 ticks back",
    "causal": "plain causal",
}


def forecasts(folder: Path = RESULTS) -> str:
    "The default model's IC on the three stocks, beside LightGBM's."
    return rivals_table(read_finding("rivals", folder), STOCKS, ["LightGBM"])


def _ratios(timings: Timings, suite: str, case: str) -> str:
    ratios = standings(row for row in timings.only(suite).rows if row["case"] == case)["ratio"].dropna()
    return " / ".join(f"{ratio:.{0 if ratio >= 9.95 else 1}f}×" for ratio in ratios) or MISSING


def speed(folder: Path = RESULTS) -> str:
    "The best peer's time over ours on one CPU and one GPU, and the time from a tick to its forecast."
    machines: dict[str, Timings] = {}
    for timings in read_timings(folder):
        machines.setdefault(timings.rows[0]["run"]["machine"]["device"], timings)
    lines = [
        [name, *(_ratios(s, "attention", case) for s in machines.values())]
        for case, name in _PATTERNS.items()
    ]
    lines.append(
        [
            "a whole training step of the default model",
            *(_ratios(s, "train", "default") for s in machines.values()),
        ]
    )
    names = [
        f">{timings.label}, {'bf16' if device == 'cuda' else 'fp32'}" for device, timings in machines.items()
    ]
    table = markdown_table(["best peer's time over ours, forward / with backward", *names], lines)
    pushes = {
        row["contender"]: row["latency_us"]["python"][0]
        for timings in machines.values()
        for row in timings.only("stream").rows
        if row["case"] == "three-layers" and "latency_us" in row
    }
    if not {"ours", "onnxruntime"} <= set(pushes):
        return table
    return (
        f"{table}\n\nA model of three layers turns a tick into a forecast in {pushes['ours']:.0f} µs "
        f"from Python, where ONNX Runtime takes {pushes['onnxruntime']:.0f} µs for the network alone."
    )


def refresh(readme: Path, folder: Path = RESULTS) -> None:
    "Replace what stands between `<!-- speed -->` and `<!-- /speed -->`, and likewise for `forecasts`."
    text = readme.read_text(encoding="utf-8")
    for name, draw in (("forecasts", forecasts), ("speed", speed)):
        if not (found := re.search(f"<!-- {name} -->(.*?)<!-- /{name} -->", text, re.DOTALL)):
            raise ValueError(f"{readme} lacks <!-- {name} --> and then <!-- /{name} -->")
        text = f"{text[: found.start(1)]}\n\n{draw(folder)}\n\n{text[found.end(1) :]}"
    with atomic_write(readme) as scratch:
        scratch.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            print(forecasts(), speed(), sep="\n\n")
        case [readme] if Path(readme).is_file():
            refresh(Path(readme))
        case _:
            sys.exit(__doc__)
