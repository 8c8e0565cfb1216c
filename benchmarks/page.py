"""How the two pages of figures show a table or a plot: with its command and hardware under it."""

import matplotlib.pyplot as plt
from IPython.display import Markdown, display
from matplotlib.figure import Figure


def show(*drawn: str | Figure, source: str = "") -> None:
    "Markdown and figures in turn, then `source` in small print."
    for item in (*drawn, f"::: {{.source}}\n{source}\n:::" if source else ""):
        if item:
            display(Markdown(item) if isinstance(item, str) else item)  # type: ignore[no-untyped-call]
    plt.close("all")
