"`fit(network=...)` and `fit(init=...)`."

import functools

import pandas as pd
import pytest
import torch
from markets import gap, quick_fit, small_model
from torch import nn

import ma_transformer as mt
from ma_transformer.train import fit as fitting

TICKS = mt.simulate_ticks(4000, levels=1, sessions=3)
TRAIN, VALID, TEST = mt.split(TICKS)


class GRU(nn.Module):
    "With dropout, running statistics and a tied weight, which all need care."

    reach = 32

    def __init__(self, inputs, width=8):
        super().__init__()
        self.gru, self.norm = nn.GRU(inputs, width, batch_first=True), nn.BatchNorm1d(width)
        self.dropout, self.again = nn.Dropout(0.2), self.norm

    def forward(self, x, times, segments):
        return self.dropout(self.norm(self.gru(x)[0].mT).mT)


def module(function, reach=8):
    class Mine(nn.Module):
        def __init__(self, inputs):
            super().__init__()
            self.reach, self.gate = reach, nn.Parameter(torch.zeros(()))

        def forward(self, x, times, segments):
            return function(x, times, self.gate)

    return Mine


@functools.cache
def own_model():
    return quick_fit(TICKS, 10, network=GRU)


def test_a_network_of_ones_own_passes_the_audit_over_several_symbols():
    other = mt.simulate_ticks(len(TEST), seed=5, levels=1, sessions=1)
    other = other.assign(symbol="OTHER", session=99, time=TEST["time"].array).set_axis(TEST.index + 10**6)
    both = pd.concat([TEST, other])
    model = own_model()
    assert "GRU" in repr(model) and model.training["backend"] == "torch"
    assert mt.audit(model, both, cuts=2).leaks == []
    assert gap(model.predict(both).loc[other.index], model.predict(other)) < 1e-4


def test_its_running_statistics_reach_the_model():
    assert own_model().network.encoder.module.norm.num_batches_tracked > 0


def test_it_is_saved_without_code_and_needs_its_factory(tmp_path):
    own_model().save(path := tmp_path / "model")
    assert mt.load(path, network=GRU).predict(TEST).equals(own_model().predict(TEST))
    halved = type("Halved", (GRU,), {"forward": lambda self, *args: GRU.forward(self, *args) / 2})
    for make, message in (
        (None, r"mt\.load\(path, network=make\)"),
        (lambda inputs: GRU(inputs, 9), "another network.*should be float32"),
        (halved, "Halved takes its weights, but computes something else"),
        (type("Far", (GRU,), {"reach": 99}), "its reach was 32"),
    ):
        with pytest.raises(ValueError, match=message):
            mt.load(path, network=make)
    small_model().save(path)
    with pytest.raises(ValueError, match="has the built-in network"):
        mt.load(path, network=GRU)


def test_the_engine_refuses_it():
    with pytest.raises(ValueError, match="only the built-in network, not GRU"):
        own_model().stream()
    with pytest.raises(ValueError, match="only the built-in network can be quantised"):
        own_model().quantize()


def test_it_resumes_to_the_same_model_and_leaves_the_generator_alone(tmp_path, monkeypatch):
    save, state = fitting.save_checkpoint, torch.get_rng_state()

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fitting, "save_checkpoint", save_and_stop)
        quick_fit(TICKS, 10, network=GRU, checkpoint=tmp_path / "c")
    resumed = quick_fit(TICKS, 10, network=GRU, checkpoint=tmp_path / "c")
    assert resumed.predict(TEST).equals(own_model().predict(TEST)) and torch.get_rng_state().equal(state)
    with pytest.raises(ValueError, match="other ticks or settings"):
        quick_fit(TICKS, 10, checkpoint=tmp_path / "c")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (module(lambda x, t, gate: x.roll(-1, 1)), "sees the future"),
        (module(lambda x, t, gate: x - x.mean(1, keepdim=True)), "sees the future"),
        (module(lambda x, t, gate: x + gate * x.flip(1)), "sees the future"),
        (module(lambda x, t, gate: x + x.flip(0)), "sees the future"),
        (module(lambda x, t, gate: x * (t[:, -1:] - t)[..., None] / 1e9), "sees the future"),
        (module(lambda x, t, gate: x + torch.rand_like(x)), "other values at each call"),
        (module(lambda x, t, gate: x.log()), "not finite"),
        (module(lambda x, t, gate: x[:, -1]), r"must return a tensor \[batch, seq, width\]"),
        (module(lambda x, t, gate: (x, x)), "gave a tuple"),
        (module(lambda x, t, gate: x, reach="1s"), r"Mine\.reach"),
        (lambda inputs: nn.Linear(inputs, 4), "Linear needs the attribute reach"),
        (lambda inputs: GRU(inputs + 1), r"GRU was called as forward\(x, times, segments\)"),
        (lambda inputs: None, r"must make an nn\.Module"),
        (GRU(3), "a function or class that makes a module"),
    ],
)
def test_a_wrong_network_is_refused_before_it_trains(make, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        mt.fit(TRAIN[:500], VALID, 10, network=make, device="cpu")


@pytest.mark.parametrize("earlier", [small_model, lambda: small_model("classes"), own_model])
@pytest.mark.filterwarnings("ignore:the forecast of")
def test_init_carries_on_and_leaves_the_earlier_model_as_it_was(earlier):
    earlier, ticks = earlier(), mt.simulate_ticks(1500, seed=8)
    before = earlier.predict(ticks)
    settings = {"labels": earlier.labels, "epochs": 1, "learning_rate": 1e-9, "device": "cpu"}
    model = mt.fit(*mt.split(ticks)[:2], earlier.horizons, init=earlier, **settings)
    assert model.features == earlier.features and model.config == earlier.config
    for new, old in zip(
        model.network.encoder.parameters(), earlier.network.encoder.parameters(), strict=True
    ):
        torch.testing.assert_close(new, old)
    assert model.predict(ticks).corrwith(before).iloc[0] > 0.8 and earlier.predict(ticks).equals(before)


def test_init_may_learn_another_target():
    ticks = mt.split(mt.simulate_ticks(1500))[:2]
    model = mt.fit(*ticks, "1s", init=small_model(), labels="volatility", epochs=1, device="cpu")
    assert model.outputs == ["h1s_vol"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (lambda: {"init": "model.safetensors"}, "what fit or load returned, not str"),
        (lambda: {"init": small_model().quantize()}, "init is quantised"),
        (lambda: {"init": small_model(), "config": mt.ModelConfig()}, "leave out config="),
        (lambda: {"init": small_model(), "drop": ["flow"]}, "leave out drop="),
        (lambda: {"init": small_model()}, "lack columns that the model reads: bid_px_01"),
    ],
)
def test_a_wrong_init_is_refused(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mt.fit(TRAIN, VALID, device="cpu", **settings())


@pytest.mark.parametrize(
    "size", [{"width": 8192, "layers": 128}, {"width": 8192, "experts": 256, "ff_mult": 16}]
)
def test_a_network_too_large_for_memory_is_refused_before_it_is_built(size, monkeypatch):
    monkeypatch.delattr("ma_transformer.train.start.Start.network")
    with pytest.raises(ValueError, match=r"^config: .* weights .*GiB.*lower width, layers or experts"):
        mt.fit(TICKS[:3000], TICKS[3000:], config=mt.ModelConfig(**size))


def test_init_leaves_frozen_weights_frozen():
    def make(inputs):
        made = GRU(inputs)
        made.norm.requires_grad_(False)
        return made

    earlier = quick_fit(TICKS, 10, network=make, epochs=1)
    model = mt.fit(TRAIN, VALID, 10, init=earlier, epochs=1, device="cpu")
    assert (model.own.module.norm.weight == 1).all()
    assert not model.own.module.gru.bias_hh_l0.equal(earlier.own.module.gru.bias_hh_l0)


def test_init_warns_if_its_outputs_were_not_asked_for_again():
    with pytest.warns(UserWarning, match="init forecasts h10, and the new model h10, h50, h100") as caught:
        mt.fit(TRAIN, VALID, init=own_model(), epochs=1, device="cpu")
    assert caught[0].filename == __file__


def test_the_checkpoint_of_another_network_is_called_that(tmp_path):
    def fit(width):
        quick_fit(TICKS, 10, network=lambda inputs: GRU(inputs, width), epochs=1, checkpoint=tmp_path / "fit")

    fit(4)
    with pytest.raises(ValueError, match="is the checkpoint of another network"):
        fit(6)
