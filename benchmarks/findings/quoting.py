"""What the default model's forecast adds to a quoter, on real ticks."""

import pandas as pd

import ma_transformer as mt
from ma_transformer.research.after_costs import Costs, Forecasts, after_costs

from ..store import Finding
from ..tables import MISSING, cell, markdown_table
from .forecasts import fit_model
from .job import Job, Values
from .samples import Setup

TABLES = {"AMZN": "AMZN", "AAPL": "AAPL", "ES": "ES", "IBM": "IBM-all-hours", "BAC": "BAC"}
LATENCIES = ("1ms", "10ms")


def _forecasts(model: mt.Forecaster, ticks: pd.DataFrame) -> Forecasts:
    part = Forecasts(ticks, model.outputs)
    part.add(ticks, model.predict(ticks))
    return part


def quoting(setup: Setup, table: str) -> Values:
    "For each latency: both quoters' fills, nets and markouts at 1 s, and the lead, each with its interval."
    ticks = setup.ticks(TABLES[table])
    train, valid, test = mt.split(mt.regular_hours(ticks) if table == "IBM" and not setup.quick else ticks)
    model, values = fit_model(setup, (train, valid, test), "default"), Values()
    parts = _forecasts(model, valid), _forecasts(model, test)
    for latency in LATENCIES:
        traded = after_costs(*parts, Costs(latency, fee_bps=0))
        found = {"lead": traded.informed.lead(traded.blind).tolist(), "horizon": int(traded.horizon[1:])}
        for name, result in (("informed", traded.informed), ("blind", traded.blind)):
            markout = result.markouts("1s").iloc[0]
            found[f"{name}_fills"] = len(result.trades)
            found[f"{name}_net"] = result.stats()[["net", "net_low", "net_high"]].tolist()
            found[f"{name}_markout"] = markout[["markout", "markout_low", "markout_high"]].tolist()
        values |= {f"{name}_{latency}": value for name, value in found.items()}
    return values


FINDINGS = {"quoting": [Job(quoting, (table,)) for table in TABLES]}


def _with_interval(found: Finding, field: str, table: str, scale: float = 1) -> str:
    value, *ends = (cell(scale * x, "+.2f") for x in found.get(field, "quoting", table).flat)
    if ends and value == MISSING:
        return "no fills"
    return value if not ends or MISSING in ends else f"{value} ({ends[0]} to {ends[1]})"


def quoting_table(found: Finding) -> str:
    lines = [
        [table, latency, cell(found.get(f"horizon_{latency}", "quoting", table), ".0f")]
        + [
            cell(
                [found.mean(f"{who}_fills_{latency}", "quoting", table) for who in ("informed", "blind")],
                ",.0f",
            )
        ]
        + [
            _with_interval(found, f"{name}_{latency}", table)
            for name in ("informed_net", "blind_net", "lead")
        ]
        for table in TABLES
        for latency in LATENCIES
    ]
    header = ["table", "latency", ">horizon", ">fills, with / without", ">net with", ">net without"]
    return markdown_table([*header, ">the forecast adds"], lines)


def markouts_table(found: Finding) -> str:
    lines = [
        [table, *(_with_interval(found, f"{who}_markout_1ms", table, 100) for who in ("informed", "blind"))]
        for table in TABLES
    ]
    return markdown_table(["markout after 1 s, in hundredths", ">with the forecast", ">without"], lines)
