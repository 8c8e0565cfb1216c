"""The default model against ridge and boosted trees, on three stocks and on other markets."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import ma_transformer as mt

from ..store import Finding
from ..tables import cell, markdown_table
from .forecasts import STOCK_COLUMNS, ics_of, score, timed_fits, with_mean
from .job import Job, Values
from .plain import HORIZONS, plain_forecasts
from .samples import EARLY, SAMPLES, STOCKS, Setup

SEEDS, RIVALS = (0, 1, 2), ("plain ridge", "plain trees", "ridge", "trees")
MARKETS = (*(name for name in SAMPLES if name not in STOCKS), f"Binance{EARLY}", f"HistData{EARLY}")


def rivals(setup: Setup, table: str) -> Values:
    "The IC at each horizon for ridge and trees, on plain inputs and on the model's."
    ticks = setup.ticks(table)
    train, valid, test = mt.split(ticks)
    forecasts = plain_forecasts(ticks) | mt.baselines(train, valid, test, which=("ridge", "trees"))
    return {"ticks": len(ticks)} | {name: ics_of(forecast, test) for name, forecast in forecasts.items()}


FINDINGS = {
    "stocks": [
        *timed_fits("default"),
        *(Job(score, (table, "default", seed)) for seed in SEEDS[1:] for table in STOCKS),
        *(Job(rivals, (table,)) for table in STOCKS),
    ],
    "markets": [job for name in MARKETS for job in (Job(score, (name, "default", 0)), Job(rivals, (name,)))],
}


def model_ics(stocks: Finding, table: str) -> list[NDArray[np.float64]]:
    "The default model's IC at each horizon, for each seed."
    later = [stocks.get("ic", "score", table, "default", seed) for seed in SEEDS[1:]]
    return [stocks.get("ic", "examine", table, "default"), *later]


def stock_ics(stocks: Finding) -> pd.DataFrame:
    "A column for each stock. The rows are `model`, its `worst` seed, and the rivals."
    columns = {}
    for table in STOCKS:
        seeds = np.array([ics.mean() for ics in model_ics(stocks, table)])
        rivals = {name: stocks.mean(name, "rivals", table) for name in RIVALS}
        columns[table] = {"model": seeds.mean(), "worst": seeds.min(), **rivals}
    return pd.DataFrame(columns)


def stocks_table(stocks: Finding) -> str:
    names = {"model": "**the model**, mean of three seeds", "worst": "its worst seed"}
    lines = [
        [names.get(str(name), str(name)), *with_mean(list(row))] for name, row in stock_ics(stocks).iterrows()
    ]
    for n in (0, -1):
        halves = [np.atleast_1d(stocks.get("half_interval", "examine", t, "default"))[n] for t in STOCKS]
        lines.append([f"95% interval of one IC at {HORIZONS[n]} ticks, ±", *map(cell, halves), ""])
    lines.append(["ticks", *(cell(stocks.get("ticks", "rivals", table), ",.0f") for table in STOCKS), ""])
    return markdown_table(["test IC", *STOCK_COLUMNS, ">mean"], lines)


def markets_table(markets: Finding) -> str:
    "The best of each line is bold."
    lines = []
    for table in MARKETS:
        ics = [markets.mean("ic", "score", table, "default", 0)]
        ics += [markets.mean(name, "rivals", table) for name in RIVALS]
        cells = [f"**{cell(ic)}**" if ic == np.max(ics) else cell(ic) for ic in ics]
        ticks = cell(markets.get("ticks", "rivals", table), ",.0f")
        lines.append([table.replace(EARLY, ", first four fifths"), ticks, *cells])
    return markdown_table(["test IC", ">ticks", ">the model", *(f">{name}" for name in RIVALS)], lines)


def losses_table(stocks: Finding, markets: Finding) -> str:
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
