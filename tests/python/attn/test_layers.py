"""MultiheadAttention beside PyTorch's layer, and through its cache."""

import copy
import pickle

import pytest
import torch
from torch import nn

import ma_transformer as mt
from ma_transformer.blocks import quantize_model


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("cross", [True, False])
def test_from_torch_matches_with_padding(batch_first, bias, cross):
    theirs = nn.MultiheadAttention(16, 4, 0.5, bias, batch_first=batch_first, dtype=torch.float64).eval()
    for weight in theirs.parameters():
        nn.init.normal_(weight, std=0.3)
    ours, keys = mt.MultiheadAttention.from_torch(theirs), 5 if cross else 9
    x, memory = (torch.randn(2, n, 16).double().transpose(0, 1 - batch_first) for n in (9, keys))
    padding = torch.arange(keys) >= torch.tensor([[keys], [3]])
    expected, _ = theirs(x, *[memory if cross else x] * 2, key_padding_mask=padding)
    actual = ours(x, memory if cross else None, key_mask=~padding)
    torch.testing.assert_close(actual, expected)
    gradients = (
        torch.autograd.grad(y.square().sum(), list(m.parameters()))
        for y, m in [(actual, ours), (expected, theirs)]
    )
    torch.testing.assert_close(*gradients)
    assert not torch.equal(ours.train()(x), ours(x))


@pytest.mark.parametrize("option", [{"kdim": 4}, {"add_bias_kv": True}, {"add_zero_attn": True}])
def test_from_torch_refuses_what_it_cannot_copy(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        mt.MultiheadAttention.from_torch(nn.MultiheadAttention(8, 2, **option))


def test_a_quantised_layer_attends_to_memory():
    layer, x = quantize_model(mt.MultiheadAttention(32, 4, mt.Dense(), kv_heads=2)), torch.randn(2, 7, 32)
    torch.testing.assert_close(layer(x, x.clone()), layer(x))


SEQ = 300
PER_KEY = {
    "times": torch.stack([torch.arange(SEQ) % 170 * 3, torch.arange(SEQ) % 170 // 2]),  # starts again at 170
    "segments": torch.arange(SEQ) // 170,
    "key_mask": torch.arange(SEQ) % 9 > 0,
}


@pytest.mark.parametrize("chunks", [[1] * SEQ, [100, 0, 1, 7, 50, 2, 140]], ids=["ticks", "chunks"])
@pytest.mark.parametrize(
    ("pattern", "most"),
    [
        (mt.Window(9), 10),
        (mt.TimeWindow(6) | mt.Dilated(3, 4), 14),
        (mt.Financial(4, 10, 2, 2), 22),
        (mt.Causal(), SEQ),
        (mt.BigBird(3, block=8) & mt.Causal(), SEQ),
    ],
    ids=repr,
)
def test_decoding_equals_one_call(pattern, most, chunks):
    layer, x, cache = (
        mt.MultiheadAttention(8, 4, pattern, kv_heads=2),
        torch.randn(2, SEQ, 8),
        mt.KeyValueCache(),
    )
    rates, steps = {"slopes": torch.rand(4), "decay": torch.rand(4) * 1e8}, []
    with torch.no_grad():
        for rows in torch.arange(SEQ).split(chunks):
            steps.append(
                layer(x[:, rows], cache=cache, **rates, **{n: t[..., rows] for n, t in PER_KEY.items()})
            )
            assert len(cache) <= 2 * (most + max(chunks)) + 16
        torch.testing.assert_close(torch.cat(steps, dim=1), layer(x, **rates, **PER_KEY))


def test_gradients_flow_through_a_cache_and_a_copy_is_independent():
    layer, cache = mt.MultiheadAttention(8, 2, mt.Window(3)), mt.KeyValueCache()
    x = torch.randn(1, 12, 8, requires_grad=True)
    stepped = torch.cat([layer(part, cache=cache) for part in x.split(3, dim=1)], dim=1)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (stepped, layer(x))))
    with torch.no_grad():
        layer(x[:, :1], cache=cache)
        branch = copy.copy(cache)
        layer(x[:, 1:2], cache=cache), layer(x[:, 5:6], cache=branch)
        torch.testing.assert_close(layer(x[:, 2:3], cache=cache), layer(torch.cat([x, x[:, :3]], 1))[:, -1:])


@torch.no_grad()
def test_a_mask_may_come_with_the_prompt_alone():
    layer, x, cache = mt.MultiheadAttention(8, 2, mt.Causal()), torch.randn(1, 9, 8), mt.KeyValueCache()
    shown = torch.arange(9) != 3
    layer(x[:, :2], cache=cache), layer(x[:, 2:6], cache=cache, key_mask=shown[2:6])
    torch.testing.assert_close(layer(x[:, 6:], cache=cache), layer(x, key_mask=shown)[:, 6:])


@torch.no_grad()
def test_memory_is_cached_once_or_as_it_arrives():
    layer, cache = mt.MultiheadAttention(8, 2, mt.Dense()), mt.KeyValueCache()
    x, memory = torch.randn(2, 100, 8), torch.randn(2, 200, 8)
    steps = [layer(x[:, n, None], given, cache) for n, given in enumerate([memory, memory, None])]
    torch.testing.assert_close(torch.cat(steps, dim=1), layer(x[:, :3], memory))
    assert len(cache) == 200

    layer, cache = mt.MultiheadAttention(8, 2, mt.Window(5) | mt.TimeWindow(8)), mt.KeyValueCache()
    times, own = torch.arange(200), torch.arange(100) * 2 - 11  # the queries lag behind
    steps = [
        layer(
            x[:, n, None],
            memory[:, 2 * n : 2 * n + 2],
            cache,
            times=times[2 * n : 2 * n + 2],
            query_times=own[n, None],
        )
        for n in range(100)
    ]
    torch.testing.assert_close(torch.cat(steps, dim=1), layer(x, memory, times=times, query_times=own))
    assert len(cache) < 60


@torch.no_grad()
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        ({"x": torch.ones(3, 1, 8)}, "does not continue"),
        ({"times": torch.tensor([1])}, "in every call"),
        ({"key_mask": torch.ones(4, dtype=torch.bool)}, "^key_mask must have shape"),
        ({"memory": torch.ones(2, 1, 8)}, "cache of its own"),
        ({"slopes": torch.ones(5)}, "^slopes must be"),
    ],
)
def test_a_refused_step_leaves_the_cache_as_it_was(spoil, message):
    layer, x, cache = mt.MultiheadAttention(8, 2, mt.Causal()), torch.randn(2, 4, 8), mt.KeyValueCache()
    layer(x[:, :3], cache=cache)
    with pytest.raises(ValueError, match=message):
        layer(**{"x": x[:, :1], "cache": cache} | spoil)
    torch.testing.assert_close(layer(x[:, 3:], cache=cache), layer(x)[:, 3:])


def test_a_cache_refuses_a_pattern_that_looks_ahead():
    with pytest.raises(ValueError, match="Causal"):
        mt.MultiheadAttention(8, 2, mt.Dense())(torch.ones(1, 2, 8), cache=mt.KeyValueCache())


@torch.no_grad()
def test_a_cache_belongs_to_one_layer_and_its_copies_to_any():
    layer, x, cache = mt.MultiheadAttention(8, 2, mt.Causal()), torch.randn(1, 4, 8), mt.KeyValueCache()
    layer(x[:, :3], cache=cache)
    twin = copy.deepcopy(layer)
    with pytest.raises(ValueError, match="another layer"):
        twin(x[:, 3:], cache=cache)
    for branch in (copy.copy(cache), copy.deepcopy(cache), pickle.loads(pickle.dumps(cache))):
        torch.testing.assert_close(twin(x[:, 3:], cache=branch), layer(x)[:, 3:])
    with pytest.raises(TypeError, match="pass it as cache="):
        layer(x, cache)


@torch.no_grad()
def test_a_memory_that_is_refilled_in_place_is_not_taken_for_the_old_one():
    layer, x, cache = mt.MultiheadAttention(8, 2, mt.Dense()), torch.randn(1, 6, 8), mt.KeyValueCache()
    buffer = x[:, :3].clone()
    layer(x, buffer, cache)
    with pytest.raises(ValueError, match="changed in place"):
        layer(x, buffer.copy_(x[:, 3:]), cache)
    torch.testing.assert_close(layer(x, buffer.clone(), cache), layer(x, x))
    with torch.inference_mode():
        memory, cache = x.clone(), mt.KeyValueCache()
        assert torch.equal(layer(x, memory, cache), layer(x, memory, cache)) and len(cache) == 6


@torch.no_grad()
def test_a_cache_keeps_the_keys_that_a_subclass_sees_beyond_its_parent():
    class Anchored(mt.Window):
        def sees(self, i, j, age=None):
            return super().sees(i, j) | (j == 0)

    layer, x = mt.MultiheadAttention(8, 2, Anchored(2), backend="torch"), torch.randn(1, 40, 8)
    cache = mt.KeyValueCache()
    torch.testing.assert_close(torch.cat([layer(tick, cache=cache) for tick in x.split(1, 1)], 1), layer(x))
