"Any scikit-learn regressor as a baseline."

from typing import ClassVar

import numpy as np
import pytest
from markets import scaled
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ma_transformer as mt

TICKS = mt.simulate_ticks(3000, levels=1).assign(mine=np.random.default_rng(0).normal(size=3000))
TRAIN, VALID, TEST = mt.split(TICKS)


class Spy(BaseEstimator):
    calls: ClassVar = []

    def __init__(self, early_stopping_rounds=None, random_state=None):
        self.early_stopping_rounds, self.random_state = early_stopping_rounds, random_state

    def fit(self, x, y, eval_set=None):
        Spy.calls.append((x, y, eval_set, self.random_state))
        return self

    def predict(self, x):
        return x[:, 0] + 1


@pytest.mark.parametrize(("labels", "sign"), [("change", -1), ("volatility", 1)])
def test_a_learner_gets_the_models_inputs_and_their_mirror_image(labels, sign):
    inputs = {"features": [mt.Signal("mine", odd=True, spans=(4,))], "drop": ["*@1024"]}
    mt.baselines(TRAIN, VALID, TEST, 5, which={"spy": Spy()}, labels=labels, seed=7, **inputs)
    (x, y, stopping, seed), features = Spy.calls.pop(), mt.fit_features(TRAIN, **inputs)
    known = features.frame(TRAIN)[mt.data.make_labels(TRAIN, 5).notna().to_numpy()]
    np.testing.assert_array_equal(x, np.r_[known, known * features.describe()["parity"]])
    np.testing.assert_array_equal(y[len(known) :], sign * y[: len(known)])
    assert stopping is None and seed == 7


def test_only_a_learner_that_stops_early_sees_the_validation_ticks():
    mt.baselines(TRAIN, VALID, TEST, 5, which={"spy": Spy(early_stopping_rounds=3, random_state=1)})
    _, _, ((x, y),), seed = Spy.calls.pop()
    assert len(x) == len(y) == len(VALID) - 5 and seed == 1


def test_a_forecast_changes_sign_with_the_market():
    swapped = {"bid_px_00": "ask_px_00", "bid_sz_00": "ask_sz_00"}
    mirror = scaled(TEST.rename(columns=swapped | {b: a for a, b in swapped.items()}), -1)
    mirror["trade_side"] *= -1
    which = {"trees": "trees", "ridge": make_pipeline(StandardScaler(), Ridge(1000))}
    first, second = (mt.baselines(TRAIN, VALID, test, 5, which=which) for test in (TEST, mirror))
    for name in which:
        assert first[name]["h5"].corr(second[name]["h5"]) < -0.999


def test_lightgbm_learns_the_planted_signal():
    lightgbm = pytest.importorskip("lightgbm")
    learner = lightgbm.LGBMRegressor(n_estimators=30, num_leaves=4, early_stopping_round=10, verbose=-1)
    ticks = mt.split(mt.simulate_ticks(10_000, levels=1))
    forecast = mt.baselines(*ticks, 10, which={"lightgbm": learner})["lightgbm"]
    assert mt.evaluate(forecast, ticks[2])["ic_low"].item() > 0 and not hasattr(learner, "n_features_in_")


@pytest.mark.parametrize("wrong", [HistGradientBoostingRegressor, RandomForestClassifier(), None, len])
def test_what_is_no_regressor_is_refused(wrong):
    with pytest.raises(ValueError, match="or give a scikit-learn regressor"):
        mt.baselines(TRAIN, VALID, TEST, which={"mine": wrong})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"which": [Ridge(1), Ridge(100)]}, "two regressors of one class"),
        ({"which": "deeplob", "labels": "volatility"}, "direction of the mid, not the volatility"),
    ],
)
def test_a_baseline_is_not_lost_or_fitted_to_other_labels(settings, message):
    with pytest.raises(ValueError, match=message):
        mt.baselines(TRAIN, VALID, TEST, **settings)
