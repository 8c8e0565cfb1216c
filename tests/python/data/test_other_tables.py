"Polars and Arrow tables give what the pandas table gives, in every call that takes ticks."

import pandas as pd
import pyarrow as pa
import pytest

import ma_transformer as mt
from ma_transformer.data import best_forecast, make_labels
from ma_transformer.data.schema import check_ticks
from ma_transformer.research import attention_by_lag

TICKS = mt.simulate_ticks(3000, levels=1)
FORECAST = best_forecast(TICKS, 10)
TRAIN, VALID, TEST = (part.reset_index(drop=True) for part in mt.split(TICKS))
SMALL = {"horizons": 10, "epochs": 1, "config": mt.ModelConfig(width=8, layers=1, heads=1), "progress": False}


@pytest.fixture(scope="module", params=["arrow", "polars"])
def other(request):
    if request.param == "arrow":
        return lambda ticks: pa.Table.from_pandas(ticks, preserve_index=False).replace_schema_metadata()
    return pytest.importorskip("polars").from_pandas


@pytest.fixture(scope="module")
def model():
    return mt.fit(TRAIN, VALID, **SMALL)


CALLS = {
    "read_ticks": lambda t, model: mt.read_ticks(t(TICKS)),
    "read_ticks of several": lambda t, model: mt.read_ticks([t(TRAIN), t(VALID)]),
    "inspect_ticks": lambda t, model: mt.inspect_ticks(t(TICKS)).symbols,
    "resample": lambda t, model: mt.resample(t(TICKS), events=7),
    "regular_hours": lambda t, model: mt.regular_hours(t(TICKS)),
    "split": lambda t, model: mt.split(t(TICKS))[1],
    "walk_forward": lambda t, model: list(mt.walk_forward(t(TICKS), 2))[1][2],
    "make_labels": lambda t, model: make_labels(t(TICKS), [10]),
    "fit": lambda t, model: mt.fit(t(TRAIN), t(VALID), **SMALL).predict(TEST),
    "predict": lambda t, model: model.predict(t(TEST)),
    "replay": lambda t, model: model.stream().replay(t(TEST)),
    "latencies": lambda t, model: pd.DataFrame([len(model.stream().latencies(t(TEST)))]),
    "attention_by_lag": lambda t, model: pd.DataFrame(attention_by_lag(model, t(TEST))),
    "evaluate": lambda t, model: mt.evaluate(FORECAST, t(TICKS)),
    "compare": lambda t, model: mt.compare({"a": FORECAST, "b": -FORECAST}, t(TICKS)),
    "fit_features": lambda t, model: mt.fit_features(t(TRAIN)).frame(t(TEST)),
    "importance": lambda t, model: model.importance(t(VALID[:100])),
    "baselines": lambda t, model: mt.baselines(t(TRAIN), t(VALID), t(TEST), 10, which=["ridge"])["ridge"],
    "backtest": lambda t, model: (
        mt.backtest(FORECAST["h10"], t(TICKS), latency="1ms", fee_bps=0, threshold=0.0).trades
    ),
    "audit": lambda t, model: pd.DataFrame(
        [repr(mt.audit(lambda rows: rows["bid_px_00"].shift(-1), t(TEST)))]
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_the_same(name, other, model):
    expected = CALLS[name](lambda ticks: ticks, model)
    pd.testing.assert_frame_equal(CALLS[name](other, model), expected, check_categorical=False)


def test_convert(other, tmp_path):
    pd.testing.assert_frame_equal(mt.convert_ticks(other(TICKS), tmp_path / "out")[:], TICKS)


def test_a_lazy_table_says_to_collect_it():
    lazy = pytest.importorskip("polars").from_pandas(TICKS).lazy()
    with pytest.raises(TypeError, match=r"not LazyFrame; call its collect\(\)"):
        check_ticks(lazy)
    assert len(check_ticks(lazy.collect())) == len(TICKS)
