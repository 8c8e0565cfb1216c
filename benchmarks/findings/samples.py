"""The public samples as tick tables."""

import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

import ma_transformer as mt
from ma_transformer.data.schema import time_ns
from ma_transformer.files import atomic_write

from ..tables import markdown_table


@dataclass(frozen=True)
class Sample:
    files: str  # a glob under the samples' folder
    source: str
    regular_hours: bool = False


_LEAN = "lean/equity/usa/tick"
SAMPLES = {
    "AMZN": Sample("lobster/*_AMZN_2012-06-21_5.zip", "LOBSTER's free sample, five levels"),
    "AAPL": Sample("lobster/*_AAPL_2012-06-21_1.zip", "the same, one level"),
    "IBM": Sample(f"{_LEAN}/ibm/*_quote.zip", "QuantConnect Lean's quotes, in regular hours", True),
    "BAC": Sample(f"{_LEAN}/bac/*_quote.zip", "the same", True),
    "IBM-all-hours": Sample(f"{_LEAN}/ibm/*.zip", "the same, with trades and evenings"),
    "ES": Sample("databento/esh4-glbx-mdp3-20231225.mbo.dbn.zst", "Databento's orders, ten levels rebuilt"),
    "EURUSD": Sample("lean/forex/fxcm/tick/eurusd/20140507_quote.zip", "Lean's FXCM quotes, with no sizes"),
    "Databento-AAPL": Sample("databento/aapl_mbp-10.csv", "Databento, ten levels"),
    "Databento-futures": Sample("databento/futures_mbp-1_2024-07-01.dbn.zst", "Databento's quotes"),
    "Tardis": Sample("tardis/quotes.csv", "Tardis's quotes"),
    "Binance": Sample("binance/BTCUSDT-bookTicker-2023-10-02.csv", "Binance's quotes"),
    "HistData": Sample("fx/histdata.csv", "HistData's FX quotes, with no sizes"),
}
STOCKS = ("AMZN", "AAPL", "IBM")
EARLY = ":early"  # after a name: only the first four fifths, so that the usual test part stays unseen
Split = tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]


@dataclass(frozen=True)
class Setup:
    "What every measurement is given."

    samples: Path
    device: str = "cpu"
    quick: bool = False  # a trial of the commands, on a few ticks

    def ticks(self, table: str) -> pd.DataFrame:
        ticks = read_sample(self.samples, table.removesuffix(EARLY))
        ticks = ticks[: len(ticks) * 4 // 5] if table.endswith(EARLY) else ticks
        return ticks[:2000] if self.quick else ticks

    def split(self, table: str) -> Split:
        train, valid, test = mt.split(self.ticks(table))
        return train, valid, test


def read_sample(folder: Path, name: str) -> pd.DataFrame:
    "From the vendor's files, or else from the table that `pack_samples` wrote."
    sample, packed = SAMPLES[name], folder / f"{name}.parquet"
    if not (files := sorted(folder.glob(sample.files))):
        if not packed.exists():
            raise FileNotFoundError(f"--samples: {folder} holds neither {sample.files} nor {packed.name}")
        ticks = pd.read_parquet(packed)
        return ticks.assign(time=pd.to_datetime(ticks["time"], unit="ns", utc=True))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # what was mended is in its notes
        ticks = mt.read_ticks(files)
    return (mt.regular_hours(ticks) if sample.regular_hours else ticks).reset_index(drop=True)


def pack_samples(folder: Path, out: Path) -> None:
    "Write the samples for another machine. Times become integers, so it needs no time zones."
    for name in SAMPLES:
        ticks = read_sample(folder, name).drop(columns="exchange_time", errors="ignore")  # no model reads it
        with atomic_write(out / f"{name}.parquet") as scratch:
            ticks.assign(time=time_ns(ticks)).to_parquet(scratch, compression="zstd")
    if (folder / "uea").is_dir():
        shutil.copytree(folder / "uea", out / "uea", copy_function=shutil.copyfile, dirs_exist_ok=True)


def samples_table() -> str:
    lines = [[name, sample.source, f"`{sample.files}`"] for name, sample in SAMPLES.items()]
    return markdown_table(["table", "source", "files under `DIR`"], lines)
