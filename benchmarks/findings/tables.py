"""The stored results as Markdown. Each function takes the part that its table is drawn from."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from ma_transformer.bench.figures import Sheet, markdown_table
from ma_transformer.bench.tables import number

from .forecasts import APART, EXPERTS
from .parts import CONTEXT_RUNS, GESTURE_SEEDS, MARKETS, MEMORY_TICKS, SOAK_PUSHES
from .plain import HORIZONS
from .samples import EARLY, SAMPLES, STOCKS
from .stored import RIVALS, Part, model_ics, stock_ics

MISSING = "not measured"
_STOCKS = [f">{table}" for table in STOCKS]


def cell(values: object, form: str = ".3f") -> str:
    "One number, or several with slashes between them."
    numbers = np.atleast_1d(np.array(values, float))
    return MISSING if np.isnan(numbers).any() else " / ".join(format(value, form) for value in numbers)


def _with_mean(values: Sequence[float]) -> list[str]:
    return [*map(cell, values), cell(np.mean(values))]


def samples_table() -> str:
    lines = [[name, sample.source, f"`{sample.files}`"] for name, sample in SAMPLES.items()]
    return markdown_table(["table", "source", "files under `DIR`"], lines)


def stocks_table(stocks: Part) -> str:
    names = {"model": "**the model**, mean of three seeds", "worst": "its worst seed"}
    lines = [
        [names.get(str(name), str(name)), *_with_mean(list(row))]
        for name, row in stock_ics(stocks).iterrows()
    ]
    for n in (0, -1):
        halves = [np.atleast_1d(stocks.get("half_interval", "examine", t, "default"))[n] for t in STOCKS]
        lines.append([f"95% interval of one IC at {HORIZONS[n]} ticks, ±", *map(cell, halves), ""])
    lines.append(["ticks", *(cell(stocks.get("ticks", "rivals", table), ",.0f") for table in STOCKS), ""])
    return markdown_table(["test IC", *_STOCKS, ">mean"], lines)


def markets_table(markets: Part) -> str:
    "The best of each line is bold."
    lines = []
    for table in MARKETS:
        ics = [markets.mean("ic", "score", table, "default", 0)]
        ics += [markets.mean(name, "rivals", table) for name in RIVALS]
        cells = [f"**{cell(ic)}**" if ic == np.max(ics) else cell(ic) for ic in ics]
        ticks = cell(markets.get("ticks", "rivals", table), ",.0f")
        lines.append([table.replace(EARLY, ", first four fifths"), ticks, *cells])
    return markdown_table(["test IC", ">ticks", ">the model", *(f">{name}" for name in RIVALS)], lines)


def losses_table(stocks: Part, markets: Part) -> str:
    "Each table on which a rival is ahead at some horizon, with the model's IC and the best rival's."
    ours = {table: np.mean(np.broadcast_arrays(*model_ics(stocks, table)), axis=0) for table in STOCKS}
    ours |= {table: markets.get("ic", "score", table, "default", 0) for table in MARKETS if table in SAMPLES}
    lines, unknown = [], []
    for table, ics in ours.items():
        theirs = np.array(
            [(stocks if table in STOCKS else markets).get(who, "rivals", table) for who in RIVALS]
        )
        if math.isnan(ics.sum() + theirs.sum()):
            unknown.append(table)
        elif (theirs > ics).any():
            best = zip(ics, theirs.max(0), theirs.argmax(0), strict=True)
            lines.append(
                [table, *(f"{a:.3f} < {b:.3f}, {RIVALS[who]}" if b > a else "–" for a, b, who in best)]
            )
    text = markdown_table(["table", *(f"at {ticks} ticks" for ticks in HORIZONS)], lines) if lines else ""
    return f"{text}\n\nNot measured: {', '.join(unknown)}." if unknown else text or "None."


def deeplob_table(deeplob: Part) -> str:
    lines = []
    for table in STOCKS:
        scores = (cell(deeplob.get("f1", who, table)) for who in ("classes", "deeplob"))
        lines.append([table, *scores, cell(deeplob.get("best_epoch", "deeplob", table), ".0f")])
    return markdown_table(
        ["macro F1 at 10 / 50 / 100 ticks", "the model", "DeepLOB", ">its best epoch"], lines
    )


def rates_table(rates: Part) -> str:
    lines = []
    for device, name in (("cpu", "CPU"), ("cuda", "GPU")):
        ours, theirs = (rates.mean(who, "rates", "AMZN", device) for who in ("model", "deeplob"))
        lines.append([name, cell(ours, ",.0f"), cell(theirs, ",.0f"), cell(ours / theirs, ".0f")])
    return markdown_table(["labelled ticks a second, on AMZN", ">the model", ">DeepLOB", ">ratio"], lines)


def context_ics(context: Part) -> dict[tuple[str, int], list[float]]:
    return {
        run: [context.mean("ic", "score", table + EARLY, *run) for table in STOCKS] for run in CONTEXT_RUNS
    }


def context_table(context: Part) -> str:
    names = {("default", 0): "`Window(63)`, the default", ("default", 1): "the default, from another seed"}
    names[("Window(0)", 0)] = "`Window(0)`: no attention"
    lines = [
        [names.get(run, f"`{run[0]}`".replace(" with ", "` with `")), *_with_mean(ics)]
        for run, ics in context_ics(context).items()
    ]
    return markdown_table(["test IC", *_STOCKS, ">mean"], lines)


_COSTS = {  # a line's name, and the field, format and unit of `examine` that it shows
    "seconds to fit": ("fit_seconds", ".0f", 1),
    "thousand parameters": ("parameters", ".1f", 1e3),
    "µs a tick, median": ("median_us", ".1f", 1),
    "99th percentile": ("p99_us", ".1f", 1),
    "a stream's state, kB": ("state_bytes", ".0f", 1e3),
    "stream less batch, at most": ("gap", ".0e", 1),
    "leaks that the audit found": ("leaks", ".0f", 1),
}


def examined(part: Part, field: str, model: str, tables: Sequence[str] = STOCKS) -> NDArray[np.float64]:
    return np.array([part.mean(field, "examine", table, model) for table in tables])


def seed_0_ics(part: Part, model: str) -> NDArray[np.float64]:
    "For each stock, whether its fit was examined or only scored."
    return np.asarray(
        np.fmax(examined(part, "ic", model), [part.mean("ic", "score", t, model, 0) for t in STOCKS])
    )


def variants_table(part: Part, variants: Iterable[str], tables: Sequence[str]) -> str:
    "The variants beside the default model: their scores on every stock, and their costs on `tables`."
    models = ["default", *variants]
    lines = [
        [f"test IC on {' / '.join(STOCKS)}", *(cell(seed_0_ics(part, model)) for model in models)],
        ["its mean", *(cell(seed_0_ics(part, model).mean()) for model in models)],
        [f"*on {' / '.join(tables)}:*", *[""] * len(models)],
    ]
    for name, (field, form, unit) in _COSTS.items():
        lines.append([name, *(cell(examined(part, field, model, tables) / unit, form) for model in models)])
    return markdown_table(["", ">default", *(f">`{model}`" for model in models[1:])], lines)


FOUR_BIT_FITS = (*((table, "default") for table in STOCKS), ("AMZN", EXPERTS))
_WEIGHTS = {"": "float32", "int4_": "`quantize()`", "int4_rows_": "`quantize(group_size=None)`"}


def four_bits_table(part: Part) -> str:
    lines = [
        [name, *(cell(part.mean(f"{prefix}ic", "examine", *fit), ".4f") for fit in FOUR_BIT_FITS)]
        for prefix, name in _WEIGHTS.items()
    ]
    table = markdown_table(["test IC", *_STOCKS, f">AMZN, `{EXPERTS}`"], lines)
    apart = cell([part.mean(f"{prefix}apart", "examine", "AMZN", EXPERTS) for prefix in _WEIGHTS], ",.0f")
    total = cell(part.get("test_ticks", "examine", "AMZN", EXPERTS), ",.0f")
    counted = (
        f"With experts, the test ticks at which stream and batch are over {APART:g} standard deviations apart"
    )
    return f"{table}\n\n{counted}, for the three rows: {apart}" + (
        "." if total == MISSING else f" of {total}."
    )


def four_bit_latency_table(stream: Sheet) -> str:
    "From the rows of the `stream` suite."
    times = {(row["case"], row["contender"]): row["latency_us"] for row in stream.rows if "latency_us" in row}
    names = {"ours": "float32", "ours-float16": "float16"}
    names |= {"ours-int4": _WEIGHTS["int4_"], "ours-int4-rows": _WEIGHTS["int4_rows_"]}

    def latency(case: str, who: str) -> str:
        return " / ".join(map(number, times[case, who]["engine"][:2])) if (case, who) in times else MISSING

    cases = {"default": "width 64", "wide": "width 256, 4 heads"}
    lines = [[shape, *(latency(case, who) for who in names)] for case, shape in cases.items()]
    return markdown_table(["µs a tick, median / 99th percentile", *(f">{n}" for n in names.values())], lines)


def gestures_table(gestures: Part) -> str:
    seeds = 100 * np.array([gestures.mean("accuracy", "dlinoss", seed) for seed in GESTURE_SEEDS])
    lines = [
        ["D-LinOSS, mean of five seeds", cell(seeds.mean(), ".1f")],
        ["each seed", cell(seeds, ".1f")],
        ["nearest neighbour, dynamic time warping", cell(100 * gestures.mean("accuracy", "warping"), ".1f")],
    ]
    return markdown_table(["UWaveGestureLibrary", ">test accuracy, %"], lines)


def memory_table(memory: Part) -> str:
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


def soak_table(soak: Part) -> str:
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
