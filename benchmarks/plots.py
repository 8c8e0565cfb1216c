"""Plots of the suites' timings: the roofline, and time against length, rows and other sizes."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from ma_transformer.bench.tables import standings

from .store import Timings

_PHASES = {"forward": "forward", "forward_backward": "forward and backward"}
_PLAIN = FuncFormatter(lambda value, _: f"{value:,.10g}")


def _panels(count: int, title: str, **options: Any) -> tuple[Figure, Any]:
    figure, axes = plt.subplots(
        1, count, figsize=(9.5, 3.4), dpi=90, layout="constrained", squeeze=False, **options
    )
    figure.suptitle(title, fontsize="medium")
    for ax in axes[0]:
        ax.grid(alpha=0.25)
    return figure, axes[0]


def plot_roofline(timings: Timings) -> Figure:
    "Each workload, ours filled and the best peer hollow, under the ceilings of the run that came last."
    figure, axes = _panels(2, timings.label, sharey=True)
    timed = [row for row in timings.rows if "ms" in row]
    ceilings = timings.ceilings()
    colours = {case: f"C{n}" for n, case in enumerate(dict.fromkeys(row["case"] for row in timed))}
    per_byte = [row["gflop_per_s"] / row["gb_per_s"] for row in timed]
    bends = [rate / ceilings["gb_per_s"] for rate in ceilings["gflop_per_s"].values()]
    x = np.geomspace(min(per_byte + bends) / 1.5, max(per_byte + bends) * 1.5, 200)
    for ax, (phase, title) in zip(axes, _PHASES.items(), strict=True):
        for (dtype, rate), style in zip(ceilings["gflop_per_s"].items(), ("-", ":"), strict=False):
            ax.loglog(
                x, np.minimum(x * ceilings["gb_per_s"], rate), "k" + style, lw=1, label=f"{dtype} ceiling"
            )
        ours = {row["case"]: row for row in timed if (row["contender"], row["phase"]) == ("ours", phase)}
        for line in standings(row for row in timed if row["phase"] == phase).to_dict("records"):
            row, colour = ours[line["case"]], colours[line["case"]]
            at, rates = (
                row["gflop_per_s"] / row["gb_per_s"],
                [row["gflop_per_s"], row["gflop_per_s"] / line["ratio"]],
            )
            ax.plot([at, at], rates, color=colour, lw=0.6)
            ax.plot(at, rates[0], "o", color=colour, label=line["case"])
            ax.plot(at, rates[1], "o", color=colour, fillstyle="none")
        ax.set(title=title, xlabel="operations per byte")
        ax.xaxis.set_major_formatter(_PLAIN)
        ax.yaxis.set_major_formatter(_PLAIN)
    axes[0].set_ylabel("GFLOP/s")
    axes[0].plot([], [], "o", color="grey", fillstyle="none", label="best peer")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def plot_length(timings: Timings) -> Figure:
    "Time and peak memory against length, for the first workload that was swept."
    figure, axes = _panels(2, timings.label)
    workload = timings.rows[0]["case"].partition(":")[0]
    timed = pd.DataFrame(
        [row for row in timings.rows if "ms" in row and row["case"].startswith(f"{workload}:")]
    )
    for ax, measure, label in zip(axes, ("ms", "peak_mb"), ("time, ms", "peak memory, MB"), strict=True):
        for colour, (name, rows) in enumerate(
            timed.sort_values("value", kind="stable").groupby("contender", sort=False)
        ):
            for phase, style in zip(_PHASES, ("--", "-"), strict=True):
                line = rows.reindex(columns=["phase", "value", measure]).query(
                    f"phase == '{phase}' and {measure} > 0"
                )
                named = str(name) if phase == "forward_backward" else None
                ax.loglog(line["value"], line[measure], style, marker=".", color=f"C{colour}", label=named)
        ax.set(xlabel="ticks", ylabel=label)
        ax.xaxis.set_major_formatter(_PLAIN)
        ax.yaxis.set_major_formatter(_PLAIN)
    for style, title in zip(("--", "-"), _PHASES.values(), strict=True):
        axes[0].plot([], [], style, color="grey", label=title)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def plot_sweeps(timings: Timings) -> Figure:
    "The best peer's time over ours, at each point of each sweep."
    places = {row["case"]: (row["case"].partition("=")[0], row["value"]) for row in timings.rows}
    table = standings(timings.rows)
    table[["sweep", "value"]] = [places[case] for case in table["case"]]
    figure, axes = _panels(table["sweep"].nunique(), timings.label, sharey=True)
    for ax, (sweep, lines) in zip(axes, table.groupby("sweep", sort=False), strict=True):
        for phase, title in _PHASES.items():
            line = lines[lines["phase"] == phase].sort_values("value")
            ax.plot(line["value"].astype(str), line["ratio"], "o-", label=title)
        ax.axhline(1, color="black", lw=1)
        ax.set(xlabel=str(sweep).replace(":", ", by "), ylim=(0, max(table["ratio"].max(), 1) * 1.1))
    axes[0].set_ylabel("best peer's time over ours")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def plot_rows(timings: Timings) -> Figure:
    "The time of one call against the number of rows, for each workload."
    timed = pd.DataFrame([row for row in timings.rows if "ms" in row and row["phase"] == "forward"])
    workloads = timed.groupby(timed["case"].str.partition(":")[0], sort=False)
    figure, axes = _panels(len(workloads), timings.label)
    for ax, (workload, rows) in zip(axes, workloads, strict=True):
        for name, line in rows.groupby("contender", sort=False):
            ax.loglog(line["value"], line["ms"] * 1e3, ".-", label=str(name))
        ax.set(title=str(workload), xlabel="rows", ylabel="µs")
        ax.xaxis.set_major_formatter(_PLAIN)
        ax.yaxis.set_major_formatter(_PLAIN)
        ax.yaxis.set_minor_formatter("")
        ax.legend(frameon=False)
    return figure
