"`residual='mhc'`, from training to the stream. tests/python/stream has its kernels' cases."

from pathlib import Path

import pandas as pd
import pytest
import torch
from markets import gap, quick_fit, random_model, small_model

import ma_transformer as mt
from ma_transformer.train.checkpoints import save_checkpoint

TICKS = mt.simulate_ticks(5000, seed=5, sessions=2)
each_kind = pytest.mark.parametrize(
    "config",
    [
        {},
        {"mixer": "linoss"},
        {"mixer": "hybrid", "layers": 3, "pattern": mt.Financial(20, 100, 4, 3), "decay": True},
        {"experts": 4},
    ],
    ids=str,
)


def by_hand(network, x):
    "One tick that sees only itself, from the paper's formulas."
    streams = network.encoder.embed(x).expand(4, -1)
    for block in network.encoder.blocks:
        branches = lambda h, a=block.mixer.attention: a.out(a.qkv(h).chunk(3)[2]), block.feed_forward
        for layer, branch in zip(block.connections, branches, strict=True):
            mix = layer.phi @ streams.flatten() / streams.square().mean().sqrt()
            pre, post, res = (
                a * m + b
                for a, m, b in zip(
                    layer.alpha, mix.split([4, 4, 16]), layer.bias.split([4, 4, 16]), strict=True
                )
            )
            res = res.view(4, 4).exp()
            for _ in range(20):
                res = res / res.sum(0)
                res = res / res.sum(1, keepdim=True)
            streams = res @ streams + 2 * post.sigmoid().outer(branch(block.norm(pre.sigmoid() @ streams)))
    return network.head(network.encoder.norm(streams.mean(0))) + network.linear.weight @ x


def test_the_network_follows_the_formulas():
    model = random_model(TICKS, width=16, residual="mhc")
    x = torch.tensor(model.features.frame(TICKS[:100]).to_numpy()[-1])
    torch.testing.assert_close(
        model.network(x[None, None])[0, 0], by_hand(model.network, x), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("config", [{}, {"mixer": "hybrid", "experts": 3}], ids=str)
def test_a_trained_model_passes_the_audit_and_is_saved_whole(config, tmp_path):
    model = small_model(residual="mhc", **config)
    assert "hyper-connections" in repr(model)
    assert all(
        (layer.alpha[1] - 0.01).abs() > 1e-5
        for block in model.network.encoder.blocks
        for layer in block.connections
    )
    assert mt.audit(model, TICKS[:2000], cuts=2).leaks == []
    model.save(tmp_path / "model.safetensors")
    loaded, forecast = mt.load(tmp_path / "model.safetensors"), model.predict(TICKS)
    assert loaded.config.residual == "mhc" and loaded.predict(TICKS).equals(forecast)
    assert gap(loaded.stream().replay(TICKS), forecast) < 1e-3


@each_kind
def test_later_ticks_change_no_bit_of_a_forecast(config):
    model = random_model(TICKS, width=16, residual="mhc", **config)
    assert model.predict(TICKS[:4501]).equals(model.predict(TICKS)[:4501])


@each_kind
@pytest.mark.parametrize("int4", [False, True])
def test_the_stream_equals_batch_and_resumes_from_a_snapshot(config, int4, tmp_path):
    model, ticks = random_model(TICKS, width=32, residual="mhc", **config), TICKS[2000:3000]
    if int4:
        model.quantize().save(tmp_path / "model.safetensors")
        model = mt.load(tmp_path / "model.safetensors")
    first, second = model.stream(), model.stream()
    head = first.replay(ticks[:300])
    second.restore(first.snapshot())
    assert gap(pd.concat([head, second.replay(ticks[300:], resume=True)]), model.predict(ticks)) < 1e-4


def test_a_checkpoint_resumes_to_the_same_model_and_no_other(tmp_path, monkeypatch):
    def save_and_stop(*arguments):
        save_checkpoint(*arguments)
        raise KeyboardInterrupt

    config, path = {"residual": "mhc"}, tmp_path / "checkpoint"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("ma_transformer.train.fit.save_checkpoint", save_and_stop)
        quick_fit(TICKS, config=config, checkpoint=path)
    resumed, whole = quick_fit(TICKS, config=config, checkpoint=path), quick_fit(TICKS, config=config)
    assert resumed.predict(TICKS).equals(whole.predict(TICKS))
    with pytest.raises(ValueError, match="other ticks or settings"):
        quick_fit(TICKS, checkpoint=path)


def test_a_bundle_without_the_field_is_plain_and_other_names_are_refused():
    assert mt.load(Path(__file__).with_name("version_1.safetensors")).config.residual == "plain"
    with pytest.raises(ValueError, match="residual must be 'plain' or 'mhc'; got 'hc'"):
        mt.ModelConfig(residual="hc")
