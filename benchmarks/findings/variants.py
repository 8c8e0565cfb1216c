"""Oscillators, hyper-connections, experts and four-bit weights, beside the default model."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from ma_transformer.bench.tables import number

from ..store import Finding, Timings
from ..tables import MISSING, cell, markdown_table
from .forecasts import APART, EXPERTS, MHC, MIXERS, STOCK_COLUMNS, examine, score, timed_fits
from .job import Job
from .samples import STOCKS

FINDINGS = {
    "stocks": timed_fits("default"),
    "oscillators": [
        *timed_fits("default"),
        *(job for model in MIXERS for job in timed_fits(model, STOCKS[:1])),
        *(Job(score, (table, model, 0)) for model in MIXERS for table in STOCKS[1:]),
    ],
    "hyper-connections": [*timed_fits("default"), *timed_fits(MHC)],
    "four-bits": [*timed_fits("default"), Job(examine, ("AMZN", EXPERTS))],
}

_COSTS = {  # a line's name, and the field, format and unit of `examine` that it shows
    "seconds to fit": ("fit_seconds", ".0f", 1),
    "thousand parameters": ("parameters", ".1f", 1e3),
    "µs a tick, median": ("median_us", ".1f", 1),
    "99th percentile": ("p99_us", ".1f", 1),
    "a stream's state, kB": ("state_bytes", ".0f", 1e3),
    "stream less batch, at most": ("gap", ".0e", 1),
    "leaks that the audit found": ("leaks", ".0f", 1),
}


def examined(finding: Finding, field: str, model: str, tables: Sequence[str] = STOCKS) -> NDArray[np.float64]:
    return np.array([finding.mean(field, "examine", table, model) for table in tables])


def seed_0_ics(finding: Finding, model: str) -> NDArray[np.float64]:
    "For each stock, whether its fit was examined or only scored."
    return np.asarray(
        np.fmax(examined(finding, "ic", model), [finding.mean("ic", "score", t, model, 0) for t in STOCKS])
    )


def variants_table(finding: Finding, variants: Iterable[str], tables: Sequence[str]) -> str:
    "The variants beside the default model: their scores on every stock, and their costs on `tables`."
    models = ["default", *variants]
    lines = [
        [f"test IC on {' / '.join(STOCKS)}", *(cell(seed_0_ics(finding, model)) for model in models)],
        ["its mean", *(cell(seed_0_ics(finding, model).mean()) for model in models)],
        [f"*on {' / '.join(tables)}:*", *[""] * len(models)],
    ]
    for name, (field, form, unit) in _COSTS.items():
        lines.append(
            [name, *(cell(examined(finding, field, model, tables) / unit, form) for model in models)]
        )
    return markdown_table(["", ">default", *(f">`{model}`" for model in models[1:])], lines)


FOUR_BIT_FITS = (*((table, "default") for table in STOCKS), ("AMZN", EXPERTS))
_WEIGHTS = {"": "float32", "int4_": "`quantize()`", "int4_rows_": "`quantize(group_size=None)`"}


def four_bits_table(finding: Finding) -> str:
    lines = [
        [name, *(cell(finding.mean(f"{prefix}ic", "examine", *fit), ".4f") for fit in FOUR_BIT_FITS)]
        for prefix, name in _WEIGHTS.items()
    ]
    table = markdown_table(["test IC", *STOCK_COLUMNS, f">AMZN, `{EXPERTS}`"], lines)
    apart = cell([finding.mean(f"{prefix}apart", "examine", "AMZN", EXPERTS) for prefix in _WEIGHTS], ",.0f")
    total = cell(finding.get("test_ticks", "examine", "AMZN", EXPERTS), ",.0f")
    counted = (
        f"With experts, the test ticks at which stream and batch are over {APART:g} standard deviations apart"
    )
    return f"{table}\n\n{counted}, for the three rows: {apart}" + (
        "." if total == MISSING else f" of {total}."
    )


def four_bit_latency_table(stream: Timings) -> str:
    "From the rows of the `stream` suite."
    times = {(row["case"], row["contender"]): row["latency_us"] for row in stream.rows if "latency_us" in row}
    names = {"ours": "float32", "ours-float16": "float16"}
    names |= {"ours-int4": _WEIGHTS["int4_"], "ours-int4-rows": _WEIGHTS["int4_rows_"]}

    def latency(case: str, who: str) -> str:
        return " / ".join(map(number, times[case, who]["engine"][:2])) if (case, who) in times else MISSING

    cases = {"default": "width 64", "wide": "width 256, 4 heads"}
    lines = [[shape, *(latency(case, who) for who in names)] for case, shape in cases.items()]
    return markdown_table(["µs a tick, median / 99th percentile", *(f">{n}" for n in names.values())], lines)
