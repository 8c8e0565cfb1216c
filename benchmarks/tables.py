"""Markdown tables of the suites' timings, and the cells of any table."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from ma_transformer.bench.int4 import STACK
from ma_transformer.bench.results import Row
from ma_transformer.bench.tables import case_text, number, standings

from .store import Timings

MISSING = "not measured"


def cell(values: object, form: str = ".3f") -> str:
    "One number, or several with slashes between them."
    numbers = np.atleast_1d(np.array(values, float))
    return MISSING if np.isnan(numbers).any() else " / ".join(format(value, form) for value in numbers)


def markdown_table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    "A column whose name starts with > is aligned to the right."
    widths = [
        max(len(line[n]) for line in (*lines, [name[:8] for name in header])) + 3 for n in range(len(header))
    ]
    rule = ["-" * width + ":" * name.startswith(">") for name, width in zip(header, widths, strict=True)]
    table = [[name.lstrip(">") for name in header], rule, *lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in table)


def _ours_and_peer(line: dict[Any, Any] | None) -> list[str]:
    if line is None or not line["peer"]:
        return ["–" if line is None else number(line["ms"]), "–", "–"]
    return [number(line["ms"]), f"{number(line['peer_ms'])} {line['peer']}", f"**{line['ratio']:.2f}×**"]


def workload_table(timings: Timings) -> str:
    "One line for each workload: ours against the best peer, forward and with backward."
    found = {(line["case"], line["phase"]): line for line in standings(timings.rows).to_dict("records")}
    lines = []
    for case, sizes in {row["case"]: row["params"] for row in timings.rows}.items():
        heads = f"{sizes['heads']}/{sizes['kv_heads']}" if sizes.get("kv_heads") else sizes["heads"]
        axes = sizes["batch"], sizes.get("queries"), sizes["seq"], heads, sizes["dim"]
        shape = "×".join(str(size) for size in axes if size)
        forward, both = found.get((case, "forward")), found.get((case, "forward_backward"))
        shares = " / ".join(f"{line['ceiling_share']:.0%}" for line in (forward, both) if line)
        lines.append([case, shape, *_ours_and_peer(forward), *_ours_and_peer(both), shares])
    versus = ["best peer", ">ratio"]
    return markdown_table(
        ["workload", "shape", ">forward", *versus, ">with backward", *versus, ">of ceiling"], lines
    )


def ceilings_text(timings: Timings) -> str:
    "The measured limits, in a sentence."
    ceilings = timings.ceilings()
    rates = " and ".join(
        f"{number(rate)} GFLOP/s in {dtype}" for dtype, rate in ceilings["gflop_per_s"].items()
    )
    text = f"Ceilings: a copy at {number(ceilings['gb_per_s'])} GB/s; {rates} ({ceilings['method']})."
    if ceilings["method"] != "matrix product" and "fp32_product" in ceilings:
        text += f" PyTorch's own matrix product reaches {number(ceilings['fp32_product'])} GFLOP/s here."
    return text


def losses_table(timings: Timings) -> str:
    "Every case and phase in which a peer was faster, the worst first; empty if there is none."
    lost = [
        line | {"suite": suite}
        for suite in dict.fromkeys(row["run"]["suite"] for row in timings.rows)
        for line in standings(timings.suites(suite).rows).query("ratio < 1").to_dict("records")
    ]
    lost.sort(key=lambda line: line["ratio"])
    lines = [[line["suite"], line["case"], line["phase"], *_ours_and_peer(line)] for line in lost]
    return markdown_table(["suite", "case", "phase", ">ours", "best peer", ">ratio"], lines) if lines else ""


def train_table(timings: Timings) -> str:
    "Ticks a second in training, for ours and for the best peer."
    ticks = {row["case"]: row["params"]["batch"] * row["params"]["seq"] for row in timings.rows}
    lines = []
    for line in standings(timings.rows).to_dict("records"):
        count, (ms, peer, ratio) = ticks[line["case"]], _ours_and_peer(line)
        ours, theirs = (number(count / line[who] * 1e3) for who in ("ms", "peer_ms"))
        lines.append([line["case"], f"{count:,}", ms, ours, peer, theirs if line["peer"] else "–", ratio])
    header = ["workload", ">ticks a step", ">ms", ">ticks/s", "best peer, ms", ">its ticks/s", ">ratio"]
    return markdown_table(header, lines)


def fit_table(timings: Timings) -> str:
    "Ticks a second through a whole `fit` and through `predict`, beside any peer's bare passes."
    ours = {row["case"]: row for row in timings.rows if row["contender"] == "ours"}
    lines = []
    for line in standings(timings.rows).to_dict("records"):
        row, count = ours[line["case"]], ours[line["case"]]["params"]["rows"]
        rate, peer = (number(count / line[who] * 1e3) for who in ("ms", "peer_ms"))
        share = f"{1 - row['error']:.1%}" if line["phase"] == "fit" else "–"
        theirs = [peer, _ours_and_peer(line)[2]] if line["peer"] else ["–", "–"]
        lines.append([line["case"], f"{count:,}", number(line["ms"] / 1e3), rate, share, *theirs])
    header = [">ticks", ">seconds", ">ticks/s", ">share of the best IC", ">the peer's ticks/s", ">ratio"]
    return markdown_table(["workload", *header], lines)


def profile_table(timings: Timings) -> str:
    "Where a step's time goes, for ours and for the best peer."
    best = {
        (line["case"], who)
        for line in standings(timings.rows).to_dict("records")
        for who in ("ours", line["peer"])
    }
    columns = {
        f">{row['case']}, {row['contender']}": {
            cost["name"]: f"{cost['share']:.0%}" for cost in row["profile"]
        }
        for row in timings.rows
        if (row["case"], row["contender"]) in best and "profile" in row
    }
    kinds = dict.fromkeys(kind for column in columns.values() for kind in column)
    lines = [[kind, *(column.get(kind, "–") for column in columns.values())] for kind in kinds]
    return markdown_table(["share of a step", *columns], lines) if lines else ""


def read_table(timings: Timings) -> str:
    "Rows a second into the tick table, beside the time that pandas takes to parse the same files."
    params, lines = {row["case"]: row["params"] for row in timings.rows}, []
    for line in standings(timings.rows).to_dict("records"):
        rows, size = (params[line["case"]][name] for name in ("rows", "file_mb"))
        ms, peer, ratio = _ours_and_peer(line)
        lines.append(
            [line["case"], f"{rows:,}", str(size or "–"), ms, number(rows / line["ms"] / 1e3), peer, ratio]
        )
    return markdown_table(["workload", ">rows", ">MB", ">ms", ">million rows/s", "peer, ms", ">ratio"], lines)


def stream_table(timings: Timings, *modes: str) -> str:
    "Microseconds at p50 / p99 / p99.9 for each case, contender and mode. The feed has a table of its own."
    lines = [
        [
            row["case"],
            row["contender"],
            *(" / ".join(map(number, times.get(mode, ()))) or "–" for mode in modes),
        ]
        for row in timings.rows
        if (times := row.get("latency_us")) and ("record" in times) == ("record" in modes)
    ]
    return markdown_table(["workload", "contender", *(f">{mode}" for mode in modes)], lines)


def _lines_by_contender(timings: Timings) -> dict[tuple[str, str], dict[str, Row]]:
    lines: dict[tuple[str, str], dict[str, Row]] = {}
    for row in (row for row in timings.rows if "ms" in row):
        lines.setdefault((row["case"], row["phase"]), {})[row["contender"]] = row
    return lines


def peer_table(timings: Timings, peer: str) -> str:
    "Ours beside one peer, on each workload that it can run; empty if there is none."
    lines: dict[str, list[str]] = {}
    for (case, _), rows in _lines_by_contender(timings).items():
        if peer in rows and "ours" in rows:
            ours, theirs = rows["ours"]["ms"], rows[peer]["ms"]
            lines.setdefault(case, [case]).extend([number(ours), number(theirs), f"**{theirs / ours:.2f}×**"])
    versus = [f">{peer}", ">ratio"]
    header = ["workload", ">ours, forward", *versus, ">ours, with backward", *versus]
    return markdown_table(header, list(lines.values())) if lines else ""


def int4_table(timings: Timings) -> str:
    "Microseconds for one layer. A peer also has its time over that of ours."
    found = _lines_by_contender(timings)
    names, lines = dict.fromkeys(name for rows in found.values() for name in rows), []
    for (case, phase), rows in found.items():
        cells = {
            name: number(row["ms"] * 1e3 / (STACK if phase == "stack" else 1)) for name, row in rows.items()
        }
        for name in (name for name, row in rows.items() if row["role"] == "peer" and "ours" in rows):
            cells[name] += f" (**{rows[name]['ms'] / rows['ours']['ms']:.2f}×**)"
        lines.append([case, phase, *(cells.get(name, "–") for name in names)])
    return markdown_table(["case", "phase", *(f">{name}" for name in names)], lines)


def weights_text(timings: Timings) -> str:
    "The memory of the weights in the last case, in a sentence."
    (case, _), rows = list(_lines_by_contender(timings).items())[-1]
    sizes = ", ".join(f"{name} {number(row['weight_mb'])} MB" for name, row in rows.items())
    return f"Weights of `{case.partition(':')[0]}`: {sizes}."


def dlinoss_table(timings: Timings) -> str:
    "Each case and phase, with its share of the measured copy rate."
    found = {(line["case"], line["phase"]): line for line in standings(timings.rows).to_dict("records")}
    lines = []
    for row in (row for row in timings.rows if row["contender"] == "ours" and "ms" in row):
        line, sizes = found[row["case"], row["phase"]], row["params"]
        share = row["gb_per_s"] / row["run"]["ceilings"]["gb_per_s"]
        shape = f"{sizes['steps']:,} × {sizes['batch']} × {sizes['modes']}"
        phase = "forward" if row["phase"] == "forward" else "with backward"
        lines.append([row["case"], shape, phase, *_ours_and_peer(line), f"{share:.0%}"])
    return markdown_table(["case", "shape", "phase", ">ours", "best peer", ">ratio", ">of copy"], lines)


def _peer_cell(row: Row | None, clock: str, ours: float) -> str:
    if row is None or clock not in row:
        return "–"
    return f"{number(row[clock] * 1e3)} ({row[clock] / ours:.1f}×)"


def mhc_table(timings: Timings, clock: str = "ms") -> str:
    "Microseconds by that clock for each case and phase, with each peer's time over ours."
    peers, lines = ("eager", "compiled", "liger"), []
    for (case, phase), rows in _lines_by_contender(timings).items():
        if ours := rows.get("ours", {}).get(clock):
            shape = " × ".join(f"{rows['ours']['params'][axis]:,}" for axis in ("batch", "seq", "n", "dim"))
            others = [_peer_cell(rows.get(peer), clock, ours) for peer in peers]
            passes = "forward" if phase == "forward" else "with backward"
            lines.append([case, shape, passes, number(ours * 1e3), *others])
    return markdown_table(["case", "shape", "phase", ">ours", *(f">{peer}" for peer in peers)], lines)


def bridge_table(timings: Timings) -> str:
    "Microseconds for each case, phase and contender."
    times = {
        place: {name: number(row["ms"] * 1e3) for name, row in rows.items()}
        for place, rows in _lines_by_contender(timings).items()
    }
    names = dict.fromkeys(name for line in times.values() for name in line)
    lines = [[*place, *(line.get(name, "–") for name in names)] for place, line in times.items()]
    return markdown_table(["case", "phase", *(f">{name}" for name in names)], lines)


def failures_table(timings: Timings) -> str:
    "Who gave no time, where and why; empty if everyone did. The reference, which is no rival, is left out."
    places: dict[tuple[str, str, str], list[str]] = {}
    for row in (row for row in timings.rows if "failure" in row and row["role"] != "reference"):
        why = row["failure"][:120].replace("`", "").replace("|", "/")
        places.setdefault((row["contender"], row["phase"], f"`{why}`"), []).append(row["case"])
    lines = [[who, phase, ", ".join(cases), why] for (who, phase, why), cases in places.items()]
    return markdown_table(["contender", "phase", "cases", "reason"], lines) if lines else ""


def every_measure(timings: Timings) -> str:
    "The rows as the terminal shows them."
    cases = groupby(timings.rows, lambda row: (row["run"]["suite"], row["case"]))
    return "\n\n".join(case_text(list(rows)) for _, rows in cases)
