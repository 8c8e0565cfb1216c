"""What the pattern of attention, and its reach, do to the IC."""

from ..store import Finding
from ..tables import markdown_table
from .forecasts import CONTEXTS, STOCK_COLUMNS, score, with_mean
from .job import Job
from .samples import EARLY, STOCKS

CONTEXT_RUNS = (*((model, 0) for model in CONTEXTS), ("default", 1))
FINDINGS = {
    "context": [Job(score, (table + EARLY, *run), "cuda") for run in CONTEXT_RUNS for table in STOCKS]
}


def context_ics(context: Finding) -> dict[tuple[str, int], list[float]]:
    return {
        run: [context.mean("ic", "score", table + EARLY, *run) for table in STOCKS] for run in CONTEXT_RUNS
    }


def context_table(context: Finding) -> str:
    names = {("default", 0): "`Window(63)`, the default", ("default", 1): "the default, from another seed"}
    names[("Window(0)", 0)] = "`Window(0)`: no attention"
    lines = [
        [names.get(run, f"`{run[0]}`".replace(" with ", "` with `")), *with_mean(ics)]
        for run, ics in context_ics(context).items()
    ]
    return markdown_table(["test IC", *STOCK_COLUMNS, ">mean"], lines)
