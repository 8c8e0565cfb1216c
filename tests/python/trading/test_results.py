import pickle

import numpy as np
import pandas as pd
import pytest
from markets import START, book, random_walk

import ma_transformer as mt
from ma_transformer.trading import marks


def trade(signal, ticks, **settings):
    forecast = pd.Series(signal, ticks.index, float)
    return mt.backtest(forecast, ticks, **{"latency": 0, "fee_bps": 0, "threshold": 0.5} | settings)


# Buy 1 at 10.5, sell 2 at 13.5 three seconds later, and buy 1 at 12.5 two seconds after that.
TICKS = book([10, 13, 9, 14, 15, 12], spread=1, ns=np.arange(6) * 10**9)
SIGNAL = [1, 0, 0, -1, 0, 0]


def test_equity_and_statistics_by_hand():
    result = trade(SIGNAL, TICKS)
    assert result.equity.tolist() == [-0.5, 2.5, -1.5, 2.5, 1.5, 4]
    assert result.equity.index.equals(pd.DatetimeIndex(TICKS["time"]))
    expected = {"trades": 3, "net": 4, "orders": 2, "fill_rate": 1, "volume": 4, "turnover": 50}
    expected |= {"max_position": 1, "mean_position": 1, "max_drawdown": 4, "days": 1}
    stats = result.stats()
    assert stats[list(expected)].to_dict() == expected and 2 <= stats["median_holding_seconds"] <= 3
    assert stats[["sharpe", "net_low"]].isna().all()


def test_markouts_by_hand():
    table = trade(SIGNAL, TICKS).markouts(["1s", "1999ms", "3s", "1h"])
    assert table["markout"].tolist()[:3] == pytest.approx([(2.5 - 2 * 1.5) / 3] * 2 + [3.5])
    assert table["fills"].tolist() == [2, 2, 1, 0] and table["bps"]["3s"] == pytest.approx(3.5e4 / 10.5)


def test_a_bad_quote_makes_no_drawdown_and_no_markout():
    ticks = book([100] * 5, ns=np.arange(5) * 10**9)
    ticks.loc[2, "bid_px_00"] = 0
    result = trade([1] * 5, ticks)
    assert result.stats()["max_drawdown"] == pytest.approx(0.02)
    assert result.markouts("2s")["markout"].tolist() == pytest.approx([-0.01])


def test_sharpe_from_the_profit_of_each_day():
    gains = np.random.default_rng(0).normal(0.5, 1, 12)
    days = np.repeat(np.arange(12), 2)
    ticks = book(np.c_[np.full(12, 100), 100 + gains].ravel(), ns=days * 86400 * 10**9 + np.arange(24))
    result, daily = trade(1, ticks.assign(session=days)), gains - 0.02
    assert result.stats()["sharpe"] == pytest.approx(daily.mean() / daily.std(ddof=1) * 252**0.5)
    assert np.isnan(trade(1, ticks.assign(session=days)[:18]).stats()["sharpe"])


def test_by_symbol_equals_each_alone_and_equity_adds_them_in_time():
    ticks = mt.simulate_ticks(8000, symbols=2)
    settings = {"policy": mt.Quote(), "latency": "1ms"}
    both = trade(0, ticks, **settings)
    alone = {symbol: trade(0, part, **settings) for symbol, part in ticks.groupby("symbol")}
    for symbol, result in alone.items():
        np.testing.assert_allclose(both.stats(by="symbol").loc[symbol], result.stats())
        pd.testing.assert_frame_equal(both.markouts(by="symbol").loc[symbol], result.markouts())
    total = pd.concat([result.equity for result in alone.values()], axis=1, sort=True).ffill().sum(axis=1)
    np.testing.assert_allclose(both.equity, total[both.equity.index], atol=1e-9)


def test_the_equity_of_many_ticks_is_kept_in_steps(monkeypatch):
    ticks = random_walk(3000)
    exact = trade(1, ticks).equity
    monkeypatch.setattr(marks, "_EXACT_TICKS", 0)
    monkeypatch.setattr(marks, "_STEPS", 50)
    coarse = trade(1, ticks).equity[1:]
    assert 50 <= len(coarse) <= 52
    np.testing.assert_allclose(coarse, exact.asof(coarse.index))


def test_the_interval_of_a_lead_covers_nothing_as_often_as_it_should():
    covered = 0
    for seed in range(20):
        ticks = random_walk(2000, seed, spread=1e-6)
        signals = np.random.default_rng([seed, 1]).choice([-1, 1], (2, 200)).repeat(10, 1)
        one, other = (trade(signal, ticks) for signal in signals)
        lead, low, high = one.lead(other)
        assert lead == pytest.approx(one.net - other.net)
        assert high - low == pytest.approx(2 * 1.96 * 0.01 * 4000**0.5, rel=0.6)
        covered += low < 0 < high
    assert covered >= 16 and one.lead(one).abs().max() < 1e-9
    with pytest.raises(ValueError, match="the same ticks"):
        one.lead(trade(1, ticks[1:]))


def test_a_backtest_without_trades_has_every_result():
    result = trade(0, TICKS)
    assert result.equity.to_dict() == {pd.Timestamp(START, tz="UTC"): 0} and result.stats()["net"] == 0
    assert result.markouts()["fills"].sum() == 0 and result.markouts(by="symbol").empty
    assert result.stats("symbol")["orders"].tolist() == [0] and result.lead(result)["lead"] == 0


@pytest.mark.parametrize("policy", [None, mt.Quote()])
def test_a_backtest_can_be_pickled(policy):
    result = trade(SIGNAL, TICKS, policy=policy)
    copy = pickle.loads(pickle.dumps(result))
    assert len(copy.trades) and copy.trades.equals(result.trades) and copy.note == result.note
    assert copy.by_latency().equals(result.by_latency()) and copy.equity.equals(result.equity)


def test_bad_arguments():
    result = trade(SIGNAL, TICKS)
    with pytest.raises(ValueError, match="by must be"):
        result.stats("hour")
    with pytest.raises(ValueError, match="a markout's horizon must be"):
        result.markouts([10])
