"Real files of each vendor, against values that were worked out without this package."

import json

import numpy as np
import pandas as pd
import pytest
from markets import SAMPLE_DATA

import ma_transformer as mt
from ma_transformer.data.schema import check_ticks

if not (SAMPLE_DATA / "expected.json").exists():
    pytest.skip("no sample data; set MA_SAMPLE_DATA", allow_module_level=True)
EXPECTED = json.loads((SAMPLE_DATA / "expected.json").read_text())
BEST = ["bid_px_00", "bid_sz_00", "ask_px_00", "ask_sz_00"]


@pytest.mark.filterwarnings("ignore:rows out of time order")
@pytest.mark.parametrize("name", EXPECTED)
def test_a_sample_reads_as_expected(name):
    expected = EXPECTED[name]
    if "refused" in expected:
        with pytest.raises(ValueError, match=f"Databento's {expected['refused']}"):
            mt.read_ticks(SAMPLE_DATA / name)
        return
    ticks = mt.read_ticks(SAMPLE_DATA / name)
    pd.testing.assert_frame_equal(check_ticks(ticks), ticks)
    found = {
        "rows": lambda: len(ticks),
        "levels": lambda: ticks.filter(like="bid_px").shape[1],
        "sessions": lambda: ticks["session"].nunique(),
        "volume": lambda: ticks["trade_sz"].sum(),
        "signed_volume": lambda: (ticks["trade_sz"] * ticks["trade_side"]).sum(),
    }
    for what, value in expected.items():
        if what in found:
            assert found[what]() == value, what
            continue
        time = pd.Timestamp(value[0])
        row = (
            ticks[ticks["time"] <= time].iloc[-1]
            if what == "at"
            else ticks.iloc[0 if what == "first" else -1]
        )
        assert what == "at" or row["time"] == time, what
        np.testing.assert_array_equal(row[BEST].to_numpy(float), np.array(value[1:], float), what)


def test_a_renamed_export_says_what_to_pass_and_then_reads():
    path = SAMPLE_DATA / "binance" / "BNBUSDT-aggTrades-2023-06.parquet"
    with pytest.raises(ValueError, match=r"'close'.*columns=\{"):
        mt.read_ticks(path)
    ticks = mt.read_ticks(path, columns={"trade_px": "close", "trade_side": "is_buyer_maker"})
    raw = pd.read_parquet(path)
    np.testing.assert_array_equal(ticks["time"].dt.tz_localize(None), raw.index)
    np.testing.assert_array_equal(ticks["trade_sz"], raw["quantity"])
    np.testing.assert_array_equal(ticks["trade_side"], np.where(raw["is_buyer_maker"] == "true", -1, 1))


def test_lean_loses_no_volume_when_trades_fold_into_quotes():
    folder = SAMPLE_DATA / "lean/equity/usa/tick/ibm"
    trades = pd.read_csv(folder / "20131007_trade.zip", header=None)
    ticks = mt.read_ticks(folder / "20131007_*")
    assert ticks["time"].is_unique and ticks["trade_sz"].sum() == trades[2].sum()
    assert (ticks["trade_px"] * ticks["trade_sz"]).sum() == pytest.approx((trades[1] * trades[2]).sum() / 1e4)
