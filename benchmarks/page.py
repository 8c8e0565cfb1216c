"""How a page of figures shows a table or a plot: with its command and hardware under it."""

import html
from collections.abc import Callable

import matplotlib.pyplot as plt
import numpy as np
from IPython.display import Markdown, display
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from .store import Timings, read_timings
from .tables import every_measure


def show(*drawn: str | Figure, source: str = "") -> None:
    "Markdown and figures in turn, then `source` in small print."
    for item in (*drawn, f'<div class="source">\n\n{source}\n\n</div>' if source else ""):
        if item:
            display(Markdown(item) if isinstance(item, str) else item)  # type: ignore[no-untyped-call]
    plt.close("all")


def show_suite(suite: str, *draws: Callable[[Timings], str | Figure], sweeps: tuple[str, ...] = ()) -> None:
    "For each machine that ran the suite, or these sweeps of it: each table or plot, then its source."
    for machine in read_timings():
        if (timings := machine.only(suite, *sweeps)).rows:
            show(f"**{timings.label}**", *(draw(timings) for draw in draws), source=timings.source())


def show_every_measure(*suites: str) -> None:
    "For each machine, the suites' rows as the terminal shows them, folded away."
    for machine in read_timings():
        if (timings := machine.suites(*suites)).rows:
            summary = f"<summary>{html.escape(timings.label)}</summary>"
            show(f"<details>{summary}\n\n```\n{every_measure(timings)}\n```\n\n</details>")


def above(values: ArrayLike, least: ArrayLike) -> bool:
    "The check of a claim in the text. What has not been measured is NaN, and contradicts nothing."
    return not np.any(np.less_equal(values, least))
