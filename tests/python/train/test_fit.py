import functools

import numpy as np
import pandas as pd
import pytest
import torch
from markets import TINY, book, change_task, ic, quick_fit, random_walk, scaled, without_side

import ma_transformer as mt
from ma_transformer.data.simulate import best_score
from ma_transformer.model.encoder import Transformer
from ma_transformer.train import batches, plan
from ma_transformer.train.loader import Pool
from ma_transformer.train.trainer import Trainer

TICKS = mt.simulate_ticks(6000)


@functools.cache
def usual():
    return quick_fit(TICKS)


def rows_of(crops, size):
    return (crops.starts[:, None] + np.arange(crops.length)) % size


def same_weights(a, b):
    first, second = a.network.state_dict(), b.network.state_dict()
    return all(first[name].equal(second[name]) for name in first)


def test_the_planted_signal_is_recovered():
    model = mt.fit(mt.simulate_ticks(40_000), mt.simulate_ticks(15_000, seed=2), epochs=4, device="cpu")
    test = mt.simulate_ticks(30_000, seed=1)
    scores = mt.evaluate(model.predict(test), test)
    assert (scores["ic"] > [0.85, 0.8, 0.7] * best_score(test)).all()
    assert (scores["r2"] > 0).all() and scores["slope"].between(0.7, 1.4).all()


def test_with_shuffled_labels_the_score_is_chance():
    def shuffled(seed):  # the sizes and trades of one market beside the prices of another
        prices = mt.simulate_ticks(20_000, seed + 10, signal=0).filter(like="_px_")
        return mt.simulate_ticks(20_000, seed).assign(**prices)

    assert ic(quick_fit(shuffled(0)), shuffled(1)).abs().max() < 0.06


def test_a_random_walk_scores_at_chance_and_loses_its_costs():
    train, test = random_walk(20_000), random_walk(40_000, seed=1)
    forecast = quick_fit(train, 10).predict(test)
    scores = mt.evaluate(forecast, test).loc["h10"]
    assert abs(scores["ic"]) < 0.04 and -0.01 < scores["r2"] < 0.002

    # Calls as frequent as the classes, so that F1 is at its chance level and not below it.
    bold = (forecast - forecast.mean()) / forecast.std() * 0.01 * 10**0.5 / 2
    assert mt.evaluate(bold, test).loc["h10", "f1"] == pytest.approx(1 / 3, abs=0.02)
    result = mt.backtest(bold["h10"], test, latency="1ms", fee_bps=0.3, threshold=0.005)
    assert result.net == pytest.approx(-result.spread_cost - result.fees, rel=0.1) and result.net < 0


def test_a_signal_5000_ticks_back_is_recovered_by_financial_and_missed_by_a_window():
    ticks, test = (mt.simulate_ticks(50_000, seed, lag=5000, levels=1) for seed in (0, 1))
    far, near = (
        ic(quick_fit(ticks, 10, config={"pattern": pattern}, epochs=1), test)["h10"]
        for pattern in (mt.Financial(), mt.Window(127))
    )
    assert far > 0.15 and abs(near) < 0.04


def test_the_same_seed_gives_the_same_model_and_leaves_global_generators_alone():
    state = torch.manual_seed(5).get_state()
    assert same_weights(quick_fit(TICKS), usual()) and not same_weights(quick_fit(TICKS, seed=1), usual())
    assert torch.get_rng_state().equal(state)


def test_the_callers_grad_mode_and_default_dtype_change_nothing(tmp_path):
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            quick_fit(TICKS).save(tmp_path / "model")
        forecast = mt.load(tmp_path / "model").predict(TICKS)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert forecast.equals(usual().predict(TICKS))


def test_test_data_times_ten_changes_no_scaler_or_weight():
    cut = len(TICKS) * 8 // 10
    model = quick_fit(pd.concat([TICKS[:cut], scaled(scaled(TICKS[cut:], 10), 10, "_sz")]))
    assert model.features == usual().features and model.scales == usual().scales
    assert same_weights(model, usual())


def test_validation_data_changes_no_scaler():
    train, valid, _ = mt.split(TICKS)
    model = mt.fit(train, scaled(valid, 10), (10, 50), config=mt.ModelConfig(**TINY), epochs=1)
    assert model.features == usual().features and model.scales == usual().scales


@pytest.mark.parametrize("factor", [1e-5, 1e4])
def test_the_scale_of_prices_changes_no_score(factor):
    test = mt.simulate_ticks(5000, seed=1)
    found, expected = (
        mt.evaluate(model.predict(ticks), ticks)[["ic", "r2", "f1"]]
        for model, ticks in ((quick_fit(scaled(TICKS, factor)), scaled(test, factor)), (usual(), test))
    )
    np.testing.assert_allclose(found, expected, atol=0.005)


def test_an_own_column_is_learnt():
    def market(seed):
        ticks = random_walk(10_000, seed)
        return ticks.assign(tip=1e6 + ticks["bid_px_00"].diff().shift(-1))

    assert ic(quick_fit(market(0), 1, features=["tip"], epochs=6), market(1))["h1"] > 0.9


def test_horizons_in_time_and_empty_sides():
    model = quick_fit(without_side(mt.simulate_ticks(12_000), slice(500, 600)), ("500ms", 10))
    assert model.outputs == ["h500ms", "h10"] and (ic(model, mt.simulate_ticks(5000, seed=1)) > 0.1).all()


def test_classes_of_5_90_and_5_show_the_majority_and_report_the_collapse():
    steps = np.random.default_rng(0).choice([-0.02, 0, 0.02], 10_000, p=[0.05, 0.9, 0.05])
    ticks = book(100 + steps.cumsum())
    with pytest.warns(UserWarning, match="h1 has collapsed"):
        model = quick_fit(ticks, 1, labels="classes", epochs=4)
    scores = mt.evaluate(model.predict(ticks), ticks).loc["h1"]
    assert scores["f1"] == pytest.approx(scores["f1_majority"]) == pytest.approx(1.8 / 1.9 / 3, abs=0.005)
    assert "every call is flat" in scores["note"]


@pytest.mark.parametrize("wild", [5, 1e10])
def test_targets_keep_a_rare_ordinary_move_whole_and_clip_a_wild_quote(wild):
    steps = np.zeros(30_000)
    steps[100::100] = 0.01 * (-1) ** np.arange(299)  # each is 10 standard deviations
    steps[-50] = wild
    ticks = book(100 + steps.cumsum(), spread=1)
    y = change_task(ticks, (1,)).examples(ticks).values[:, 0].nan_to_num().numpy()
    assert np.median(np.abs(y[y != 0])) == pytest.approx(y.max(), rel=0.01) and 8 < y.max() < 11


def test_a_loss_that_is_not_finite_is_reported():
    with pytest.raises(FloatingPointError, match="not finite in epoch 1"):
        quick_fit(TICKS, learning_rate=1e30)


@pytest.mark.filterwarnings("ignore:train and valid overlap")
def test_training_stops_early_once_validation_gains_no_more():
    model = mt.fit(
        random_walk(1000),
        random_walk(8000, seed=1),
        10,
        config=mt.ModelConfig(**TINY),
        epochs=60,
        learning_rate=0.02,
    )
    assert model.training["best_epoch"] + 20 == len(model.history) < 60


@pytest.mark.parametrize("pool_rows", [plan.POOL_ROWS, 2048])
def test_a_checkpoint_resumes_to_the_same_model(pool_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "POOL_ROWS", pool_rows)
    step, steps, path = Trainer.step, [], tmp_path / "checkpoint"

    def counted(self, *arguments):
        steps.append(self.steps)
        if len(steps) == stop:
            raise KeyboardInterrupt
        return step(self, *arguments)

    monkeypatch.setattr(Trainer, "step", counted)
    stop = None
    whole = quick_fit(TICKS, epochs=4)
    total, stop = len(steps), len(steps) * 3 // 2 + 2
    with pytest.raises(KeyboardInterrupt):
        quick_fit(TICKS, epochs=4, checkpoint=path)
    assert same_weights(quick_fit(TICKS, epochs=4, checkpoint=path), whole)
    assert len(steps) - stop < total * 0.75
    with pytest.raises(ValueError, match="checkpoint of other ticks or settings"):
        quick_fit(TICKS, epochs=4, checkpoint=path, seed=1)


@pytest.mark.parametrize("column", ["mine", "bid_sz_00", "ask_px_02"])
def test_a_checkpoint_is_refused_when_an_input_has_changed(column, tmp_path):
    train, valid, _ = mt.split(TICKS.assign(mine=np.sin(np.arange(len(TICKS)))))
    settings = {
        "config": mt.ModelConfig(**TINY),
        "features": ["mine"],
        "epochs": 1,
        "checkpoint": tmp_path / "checkpoint",
    }
    mt.fit(train, valid, 10, **settings)
    with pytest.raises(ValueError, match="checkpoint of other ticks or settings"):
        mt.fit(train, valid.assign(**{column: valid[column] + 1}), 10, **settings)


@pytest.mark.parametrize("before", [127, 1279])
def test_an_epoch_shows_each_tick_once_whatever_the_context(before):
    ticks = mt.simulate_ticks(25_600, levels=1)
    pool = change_task(ticks).examples(ticks)
    length = batches.crop_length(Transformer(mt.ModelConfig(pattern=mt.Window(before)), 1), pool)
    crops = [
        rows_of(each, len(ticks))
        for each in batches.cut_crops([len(ticks)], length, 1024, np.random.default_rng(0))
    ]
    assert len(pool.x) == len(ticks) and max(rows.shape[1] for rows in crops) == length > before
    assert sorted(np.concatenate(crops, axis=None)) == list(range(len(ticks)))
    assert max(rows.size for rows in crops) <= max(length, 1024)


@pytest.mark.parametrize("at_once", [0, 1500])
def test_a_batch_holds_its_rows_or_their_mirror_image(at_once, monkeypatch):
    monkeypatch.setitem(batches._TICKS_AT_ONCE, "cpu", at_once)
    task, rng = change_task(TICKS), np.random.default_rng(0)
    pool, parity = task.examples(TICKS), torch.tensor([item.parity for item in task.features.sources])
    crops, mirrored = batches.cut_crops([len(TICKS)], 384, 384, rng), []
    for batch, each in zip(
        batches.batches(Pool(pool, (len(TICKS),)), crops, task, 0, rng), crops, strict=True
    ):
        rows = rows_of(each, len(TICKS))
        assert batch.times.equal(pool.times[rows])
        assert (batch.sessions.diff() != 0).equal(torch.from_numpy(np.diff(rows) < 0))
        for x, y, crop in zip(batch.x, batch.values.nan_to_num(), rows, strict=True):
            mirrored.append(not x.equal(pool.x[crop]))
            assert x.equal(pool.x[crop] * parity ** mirrored[-1])
            assert y.equal(pool.values[crop].nan_to_num() * (-1) ** mirrored[-1])
    assert 0.3 < np.mean(mirrored) < 0.7


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"train": TICKS[:150]}, "too few ticks to train on"),
        ({"valid": TICKS[:5]}, "too few ticks to validate on"),
        ({"train": book(np.ones(1000))}, "the mid never moves"),
        ({"train": without_side(TICKS, slice(None))}, "a feed of trades alone needs its quotes"),
        ({"train": TICKS.drop(columns="ask_px_00")}, "train lacks the columns ask_px_00"),
        ({"valid": TICKS[::-1]}, "valid: time goes backwards"),
        ({"train": "ticks.csv"}, "train must be a DataFrame"),
        ({"horizons": "1h"}, "label at horizon 1h"),
        ({"labels": "updown"}, "labels must be one of"),
        ({"labels": "tlob", "horizons": "1s"}, "need a horizon in ticks"),
        ({"config": {"width": 8}}, "config must be a ModelConfig"),
        ({"epochs": 0}, "epochs must be at least 1"),
        ({"seed": -1}, "seed must be"),
        ({"device": "gpu"}, "device must be"),
        ({"learning_rate": True}, "learning_rate must be a number"),
        ({"checkpoint": True}, "checkpoint must be the path"),
        ({"horizons": TICKS}, "the test ticks go to predict"),
        ({"learning_rate": 0}, "learning_rate must be"),
    ],
)
@pytest.mark.filterwarnings("ignore:train and valid overlap")
def test_bad_input(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mt.fit(**{"train": TICKS[:1000], "valid": TICKS[1000:1500]} | settings)
