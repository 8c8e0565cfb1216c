"""python -m benchmarks.headlines [README.md]: print the headline figures, or refresh them in that file
and draw its picture.
"""

import re
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ma_transformer.bench.tables import standings
from ma_transformer.files import atomic_write

from .findings.rivals import RIVALS, rivals_table
from .findings.samples import STOCKS
from .findings.scaling import MODELS, TICKS, scaling_ics
from .store import RESULTS, Timings, read_finding, read_timings
from .tables import MISSING, markdown_table

PICTURE = Path("benchmarks/headlines.png")  # from the README's folder
_PATTERNS = {
    "tick": "a window of 128 ticks",
    "timed": "a window in time",
    "financial": "`Financial()`, 10,000 ticks back",
    "causal": "plain causal",
}


def forecasts(folder: Path = RESULTS) -> str:
    "The default model's IC on the three stocks, beside LightGBM's."
    return rivals_table(read_finding("rivals", folder), STOCKS, ["LightGBM"])


def picture(folder: Path = RESULTS) -> Figure:
    "The test IC beside the rivals' on the three stocks, and against the ticks trained on."
    rivals, scaling = read_finding("rivals", folder), read_finding("scaling", folder)
    figure = Figure(figsize=(8.4, 2.5), dpi=100, layout="constrained")
    left, right = figure.subplots(1, 2)
    places = np.arange(len(STOCKS))
    for shift, name, colour in zip((-1, 0, 1), ("model", *RIVALS), ("C0", "0.45", "0.75"), strict=True):
        ics = [rivals.mean(name, "versus", stock) for stock in STOCKS]
        left.bar(places + 0.27 * shift, ics, 0.25, color=colour, label=name.replace("model", "default model"))
    left.set_xticks(places, STOCKS)
    left.set_title("Three stocks, on the same inputs", fontsize="medium")
    for model, colour in reversed(list(zip(MODELS, ("0.45", "C0", "C1"), strict=True))):
        seeds = scaling_ics(scaling, model)
        label = model if model == "no attention" else f"{model} model"
        right.plot(np.log(TICKS), seeds.mean(1), "o-", color=colour, label=label)
        right.fill_between(np.log(TICKS), seeds.min(1), seeds.max(1), color=colour, alpha=0.15, lw=0)
    right.set_xticks(np.log(TICKS), [f"{ticks:,}" for ticks in TICKS])
    right.set_title("Silver, by the ticks trained on", fontsize="medium")
    for ax in (left, right):
        ax.set(ylabel="test IC", ylim=(0, 1.15 * ax.get_ylim()[1]))
        ax.spines[["top", "right"]].set_visible(False)
        ax.legend(frameon=False, fontsize="small")
    return figure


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
    "Replace what stands between `<!-- speed -->` and `<!-- /speed -->`, likewise `forecasts`, and `PICTURE`."
    text = readme.read_text(encoding="utf-8")
    for name, draw in (("forecasts", forecasts), ("speed", speed)):
        if not (found := re.search(f"<!-- {name} -->(.*?)<!-- /{name} -->", text, re.DOTALL)):
            raise ValueError(f"{readme} lacks <!-- {name} --> and then <!-- /{name} -->")
        text = f"{text[: found.start(1)]}\n\n{draw(folder)}\n\n{text[found.end(1) :]}"
    with atomic_write(readme) as scratch:
        scratch.write_text(text, encoding="utf-8")
    (readme.parent / PICTURE).parent.mkdir(exist_ok=True)
    with atomic_write(readme.parent / PICTURE) as scratch:
        picture(folder).savefig(scratch, format="png", metadata={"Software": None})


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            print(forecasts(), speed(), sep="\n\n")
        case [readme] if Path(readme).is_file():
            refresh(Path(readme))
        case _:
            sys.exit(__doc__)
