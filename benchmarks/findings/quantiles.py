"""Whether the 10% and 90% quantiles hold four changes in five on real ticks."""

import numpy as np

import ma_transformer as mt

from ..store import Finding
from ..tables import cell, markdown_table
from .forecasts import HORIZONS
from .job import Job, Values
from .samples import STOCKS, Setup


def calibration(setup: Setup, table: str) -> Values:
    "At each horizon."
    train, valid, test = setup.split(table)
    epochs = 1 if setup.quick else None
    model = mt.fit(train, valid, quantiles=(0.1, 0.9), epochs=epochs, device=setup.device, progress=False)
    scores = mt.evaluate(model.predict(test), test)
    return {name: scores[name].tolist() for name in ("coverage", "below_q10", "below_q90", "ic")}


FINDINGS = {"quantiles": [Job(calibration, (table,)) for table in STOCKS]}


def quantiles_table(found: Finding) -> str:
    lines = []
    for table in STOCKS:
        shares = np.broadcast_to(found.get("coverage", "calibration", table), len(HORIZONS))
        lines.append([table, *(cell(share, ".1%") for share in shares)])
    return markdown_table(["test changes between them", *(f">at {n} ticks" for n in HORIZONS)], lines)
