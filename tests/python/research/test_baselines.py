import numpy as np
import pytest
from markets import other_future

import ma_transformer as mt
from ma_transformer.research.deeplob import fit_deeplob


def test_baselines_find_the_planted_signal_and_see_no_future():
    train, valid, _ = mt.split(mt.simulate_ticks(12_000, levels=1))
    test = mt.simulate_ticks(6000, seed=1)
    forecasts, changed = (mt.baselines(train, valid, t, 10) for t in (test, other_future(test, 3000)))
    ic = {name: mt.evaluate(forecast, test)["ic"]["h10"] for name, forecast in forecasts.items()}
    assert ic["no_change"] == 0 < ic["imbalance"] < min(ic["ridge"], ic["trees"])
    for name, forecast in forecasts.items():
        np.testing.assert_allclose(changed[name][:3000], forecast[:3000], atol=1e-9)


def test_deeplob_reads_no_later_tick_and_no_earlier_session():
    train, valid, _ = mt.split(mt.simulate_ticks(400, levels=1))
    test = mt.simulate_ticks(128, seed=1, sessions=2)
    predict = fit_deeplob(train, valid, (10,), epochs=1, device="cpu")
    whole, changed, alone = map(predict, (test, other_future(test, 40), test[64:]))
    np.testing.assert_allclose(changed[:40], whole[:40], atol=1e-7)
    np.testing.assert_allclose(alone, whole[64:], atol=1e-7)
    assert np.abs(changed[40:] - whole[40:]).max(axis=None) > 1e-5


def test_an_unknown_baseline_is_refused():
    with pytest.raises(ValueError, match="no baseline 'xgboost'"):
        mt.baselines(*mt.split(mt.simulate_ticks(1000)), which=["xgboost"])
