"""What `init=` from a model of the larger samples does for the files of under 10,000 ticks."""

import numpy as np
import pandas as pd

import ma_transformer as mt
from ma_transformer.data.schema import book_columns

from ..store import Finding
from ..tables import cell, markdown_table
from .forecasts import fit_model, ics_of
from .job import Job, Values
from .rivals import lead_over, rival_forecasts, with_interval
from .samples import Setup

LARGE = ("AMZN", "AAPL", "IBM", "BAC", "ES")
SMALL = {True: ("Databento-AAPL", "Databento-futures", "Tardis", "Binance"), False: ("HistData",)}  # by sizes


def _best_level(ticks: pd.DataFrame, sizes: bool) -> pd.DataFrame:
    "What every sample has."
    ticks = ticks[["time", "session", "symbol", *book_columns(1)]]
    return ticks if sizes else ticks.assign(bid_sz_00=np.nan, ask_sz_00=np.nan)


def transfer(setup: Setup, sizes: bool) -> Values:
    "One model of the large samples' training and validation parts, carried on to each small file."
    large = [[_best_level(part, sizes) for part in setup.split(table)[:2]] for table in LARGE]
    train, valid = (
        pd.concat([part.assign(session=part["session"] + 1000 * n) for n, part in enumerate(parts)])
        for parts in zip(*large, strict=True)
    )
    epochs = 1 if setup.quick else None
    earlier = mt.fit(train, valid, epochs=epochs or 3, device=setup.device, progress=False)
    values: Values = {}
    for table in SMALL[sizes]:
        parts = train, valid, test = setup.split(table)
        tuned = mt.fit(train, valid, init=earlier, epochs=epochs, device=setup.device, progress=False)
        forecasts = {"tuned": tuned.predict(test), "new": fit_model(setup, parts, "default").predict(test)}
        forecasts |= rival_forecasts(parts)
        values |= {f"{table} {name}": np.mean(ics_of(each, test)) for name, each in forecasts.items()}
        values[f"{table} lead"] = lead_over([forecasts["tuned"]], forecasts["new"], test)
    return values


FINDINGS = {"transfer": [Job(transfer, (sizes,)) for sizes in SMALL]}
COLUMNS = {"tuned": "with `init=`", "new": "without", "LightGBM": "LightGBM", "ridge": "ridge"}


def transfer_ics(found: Finding) -> pd.DataFrame:
    ics = {
        table: [found.mean(f"{table} {name}", "transfer", sizes) for name in COLUMNS]
        for sizes, tables in SMALL.items()
        for table in tables
    }
    return pd.DataFrame.from_dict(ics, "index", columns=list(COLUMNS))


def transfer_table(found: Finding) -> str:
    ics = transfer_ics(found)
    lines = [
        [
            table,
            *map(cell, ics.loc[table]),
            with_interval(found.get(f"{table} lead", "transfer", sizes).tolist()),
        ]
        for sizes, tables in SMALL.items()
        for table in tables
    ]
    lines.append(["mean", *map(cell, ics.mean(skipna=False)), ""])
    return markdown_table(
        ["test IC", *(f">{name}" for name in COLUMNS.values()), ">gain from `init=`"], lines
    )
