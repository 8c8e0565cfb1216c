from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markets import book, other_future, scaled, without_side

import ma_transformer as mt
from ma_transformer.data.horizons import price_change
from ma_transformer.engine import ma_core
from ma_transformer.features.inputs import Featurizer, Input
from ma_transformer.features.reference import reference_averages, reference_inputs
from ma_transformer.features.scalers import choose_features, fit_features, with_scalers
from ma_transformer.features.targets import price_changes

TICKS = mt.simulate_ticks(3000, sessions=2)
FEATURES = fit_features(TICKS)


def raw(ticks, *inputs):
    return reference_averages(replace(fit_features(ticks), inputs=inputs), ticks)[0].T


def test_signals_worked_out_by_hand():
    ticks = book([100.0] * 4, ns=[0, 1000, 1000, 4000], bid_sz_00=[100.0, 150, 150, 50])
    ticks["ask_sz_00"] = 200 - ticks["bid_sz_00"]  # so the lot is 100 throughout
    flow, imbalance, microprice, wait, average = raw(
        ticks, Input("flow"), Input("imbalance"), Input("microprice"), Input("wait"), Input("imbalance", 3)
    )
    np.testing.assert_allclose(flow, [0, np.log(2), 0, -np.log(3)], rtol=1e-6)
    np.testing.assert_allclose(imbalance, [0, 0.5, 0.5, -0.5])
    np.testing.assert_allclose(microprice, np.log(2) * np.array([0, 1, 1, -1]), rtol=1e-6)
    np.testing.assert_allclose(wait, np.log([1, 2, 1, 4]), rtol=1e-6)
    np.testing.assert_allclose(average, [0, 0.25, 0.375, -0.0625])


def test_sums_on_the_clock_and_the_last_trade_by_hand():
    ticks = book([100.0] * 4, ns=np.array([0, 1, 1, 3]) * 10**9, trade_px=[np.nan, 100.01, np.nan, 99.995])
    ticks = ticks.assign(trade_sz=[0.0, 5, 0, 5], trade_side=[0, 1, 0, -1])
    count, signs, last = raw(
        ticks, Input("recent_ticks_1000"), Input("recent_trade_sign_1000"), Input("last_trade")
    )
    e = np.exp(-1)
    np.testing.assert_allclose(count, np.log1p([1, e + 1, e + 2, e**3 + 2 * e**2 + 1]))
    np.testing.assert_allclose(signs, [0, np.log(2), np.log(2), -np.log(2 - e**2)])
    np.testing.assert_allclose(last, [0, np.log(3), np.log(3), -np.log(2)])  # the unit is 0.005


def test_a_crossed_book_before_the_open_does_not_set_the_unit():
    ticks = book([100.0] * 10, spread=np.repeat([-50, 0.02], 5))
    np.testing.assert_allclose(Featurizer(fit_features(ticks))(ticks)[1], np.repeat([0, 0.005], 5))


def test_the_mirror_image_of_a_market_changes_the_sign_of_the_odd_inputs():
    swapped = {name: name.replace("bid", "ask") for name in TICKS if "bid" in name}
    mirror = scaled(TICKS.rename(columns=swapped | {b: a for a, b in swapped.items()}), -1)
    mirror["trade_side"] *= -1
    parity = [signal.parity for signal in FEATURES.sources]
    np.testing.assert_allclose(FEATURES.frame(mirror), FEATURES.frame(TICKS) * parity, atol=1e-5)


@pytest.fixture(params=ma_core._build_info()["isas"])
def isa(request):
    before = ma_core._build_info()["isa"]
    ma_core._use_isa(request.param)
    yield
    ma_core._use_isa(before)


def rough(levels=5):
    "Empty sides and levels, crossed and locked books, a pause, a session of one tick, a column with gaps."
    ticks = without_side(mt.simulate_ticks(3500, levels=levels), np.r_[:3, 690:705])
    ticks.loc[900:910, "bid_px_00"] += 1
    ticks.loc[920:930, "bid_px_00"] = ticks.loc[920:930, "ask_px_00"]
    ticks.loc[1000:1010, [f"bid_px_{levels - 1:02}", f"bid_sz_{levels - 1:02}"]] = np.nan, 0
    ticks.loc[1200:, "time"] += pd.Timedelta("20min")
    mine = np.where(ticks.index % 7, 1e6 + np.sin(ticks.index), np.nan)
    return ticks.assign(session=np.searchsorted([300, 301, 303], ticks.index, "right"), mine=mine)


BOOKS = {
    "one level": lambda: rough(1),
    "five levels": rough,
    "twelve levels": lambda: rough(12),
    "no trades": lambda: rough(2).drop(columns=["trade_px", "trade_sz", "trade_side"]),
    "no sizes": lambda: rough(4).assign(bid_sz_00=np.nan),
}


@pytest.mark.parametrize("kind", BOOKS)
def test_the_engine_gives_the_inputs_of_the_reference(kind, isa):
    ticks = BOOKS[kind]()
    features = fit_features(ticks, ["mine"])
    (x, unit), (expected, expected_unit) = Featurizer(features)(ticks), reference_inputs(features, ticks)
    np.testing.assert_allclose(x, expected, rtol=2e-6, atol=1e-7)
    np.testing.assert_allclose(unit, expected_unit, rtol=1e-10)


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("cuts", [[], [1], [299, 300, 301, 302], [700, 701, 702, 2999]])
def test_no_bit_depends_on_the_cuts_or_the_threads(cuts, threads, isa):
    ticks = rough()
    featurizer = Featurizer(FEATURES, threads)
    pieces = [featurizer(ticks[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    for found, expected in zip(zip(*pieces, strict=True), Featurizer(FEATURES, 1)(ticks), strict=True):
        np.testing.assert_array_equal(np.concatenate(found), expected)


def test_scalers_from_several_tables_are_the_mean_and_the_root_mean_square_of_all(isa):
    ticks = rough()
    blank, tables = choose_features(ticks, ["mine"]), (ticks[:301], ticks[301:])
    features = with_scalers(blank, [Featurizer(blank).measure(table)[0] for table in tables], len(ticks))
    inputs = {item.name: item for item in features.inputs}
    assert inputs["own:mine"].centre == pytest.approx(ticks["mine"].mean(), rel=1e-14)
    assert inputs["traded@16"].centre == pytest.approx((ticks["trade_sz"] > 0).mean())
    assert inputs["flow"].centre == 0
    sizes = np.sqrt((reference_averages(features, ticks)[0] ** 2).mean(0))
    np.testing.assert_allclose([item.gain for item in features.inputs], 1 / sizes, rtol=1e-8)


def test_the_engine_gives_the_changes_of_the_reference():
    ticks, horizons = rough(1), [1, 2, 50, 5000, "1ns", "100ms", "10s", "1h"]
    ticks["time"] = ticks["time"].dt.floor("100ms")  # so that stamps tie, and horizons end on one
    expected = np.column_stack([price_change(ticks, horizon) for horizon in horizons])
    np.testing.assert_array_equal(price_changes(ticks, horizons), expected)


def test_later_ticks_change_no_earlier_input():
    before, after = FEATURES.frame(TICKS), FEATURES.frame(other_future(TICKS, 1000))
    assert after[:1000].equals(before[:1000]) and not after[1000:].equals(before[1000:])


def test_a_session_starts_afresh():
    assert FEATURES.frame(TICKS[1500:]).equals(FEATURES.frame(TICKS)[1500:])


@pytest.mark.parametrize("factor", [1e-5, 1e4])
def test_no_input_depends_on_the_scale_of_prices(factor):
    np.testing.assert_allclose(FEATURES.frame(scaled(TICKS, factor)), FEATURES.frame(TICKS), atol=1e-4)


def test_gaps_of_one_nanosecond_are_seen():
    (wait,) = raw(book([1.0] * 4, ns=[0, 1, 1, 3]), Input("wait"))
    np.testing.assert_allclose(wait, np.log1p([0, 1e-3, 0, 2e-3]), rtol=1e-6)


def test_a_feed_without_sizes_reads_prices_alone():
    ticks = book(100 + np.arange(50) % 3, size=np.nan)
    features = fit_features(ticks)
    assert features.columns == ["bid_px_00", "ask_px_00"] and np.isfinite(features.frame(ticks)).all(
        axis=None
    )


def test_own_columns_are_standardised_and_a_gap_counts_as_their_mean():
    ticks = book([1.0] * 5, mine=pd.array([1e6 - 2, 1e6 + 2, None, 1e6 - 2, 1e6 + 2], "Float64"))
    x = fit_features(ticks, ["mine"]).frame(ticks)["mine"]
    np.testing.assert_allclose(x, np.array([-1, 1, 0, -1, 1]) * 1.25**0.5 / 2.25**0.25, rtol=1e-6)


@pytest.mark.parametrize(
    "own, message",
    [
        (["absent"], "no column 'absent'"),
        (["time"], "cannot hold 'time'"),
        (["wild", "wild"], "twice"),
        (["text"], "'text' must hold numbers"),
        (["wild"], "'wild' is infinite at 1"),
        (["huge"], "'huge' is beyond 1e.30 at 0"),
    ],
)
def test_bad_own_columns(own, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_features(book([1.0, 2.0], text="a", wild=[0, np.inf], huge=1.797e308), own)


@pytest.mark.parametrize("dtype", [bool, "boolean", "bool[pyarrow]", "Int8", "int8[pyarrow]"])
def test_an_own_flag_reads_the_same_in_any_dtype(dtype):
    flag = TICKS["trade_sz"] > 0
    features = fit_features(TICKS.assign(mine=1.0 * flag), ["mine"])
    expected = features.frame(TICKS.assign(mine=1.0 * flag))
    assert features.frame(TICKS.assign(mine=flag.astype(dtype))).equals(expected)
