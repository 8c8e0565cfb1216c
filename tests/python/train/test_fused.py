"""The operators of a training step on each instruction set, and what they refuse."""

import re

import pytest
import torch
from markets import quick_fit
from torch import nn
from training_suite import TICKWISE, Step, draw, fresh_weights, solved

import ma_transformer as mt
from ma_transformer.engine import ma_core
from ma_transformer.model.encoder import Transformer
from ma_transformer.model.tickwise import Layers, tickwise
from ma_transformer.train.loss import squared_loss
from ma_transformer.train.optimizer import Optimizer, adamw


class TestStep(Step):
    @pytest.fixture(params=ma_core._build_info()["isas"])
    def device(self, request):
        before = ma_core._build_info()["isa"]
        ma_core._use_isa(request.param)
        yield "cpu"
        ma_core._use_isa(before)


@pytest.mark.parametrize("name", ["between attentions", "many groups"])
def test_no_result_depends_on_the_threads(name):
    before, results = torch.get_num_threads(), []
    for threads in 1, 3:
        torch.set_num_threads(threads)
        results.append(solved(tickwise, *draw(TICKWISE[name], "cpu")))
        weights = fresh_weights([(300, 100)], "cpu")
        adamw(weights, [torch.randn(300, 100)], torch.tensor(0.1), torch.tensor(0))
        results[-1].append(weights[0].mean)
    torch.set_num_threads(before)
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("fused", [True, False])
def test_the_optimizer_is_torchs_adamw_after_clipping(fused):
    torch.manual_seed(0)
    ours = [torch.randn(9, requires_grad=True), torch.randn(4, 5, requires_grad=True)]
    theirs = [each.detach().clone() for each in ours]
    optimizer = Optimizer(ours, [each.clone() for each in theirs])
    optimizer.fused = fused
    optimizer.rate.fill_(0.05)
    groups = [{"params": theirs[:1], "weight_decay": 0}, {"params": theirs[1:], "weight_decay": 0.1}]
    peer = torch.optim.AdamW(groups, 0.05)
    for size in 1, 0.01, 5, 0.1:
        for each in theirs:
            each.grad = size * torch.randn_like(each)
        optimizer.step([theirs[1].grad, theirs[0].grad])
        nn.utils.clip_grad_norm_(theirs, 1.0)
        peer.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({}, "fused"),
        ({"residual": "mhc"}, "plain, as .* one residual stream"),
        ({"experts": 2}, "plain, as .* experts"),
    ],
)
def test_a_model_says_which_layers_trained_it(config, words):
    assert re.match(words, quick_fit(mt.simulate_ticks(1500), epochs=1, config=config).training["layers"])


def test_a_hook_and_an_exchanged_layer_are_not_passed_over():
    class Silent(nn.Linear):
        def forward(self, x):
            return 0 * super().forward(x)

    torch.manual_seed(0)
    encoder, x, calls = Transformer(mt.ModelConfig(), 3), torch.randn(1, 20, 3), []
    with encoder.blocks[1].feed_forward[0].register_forward_hook(lambda *_: calls.append(1)):
        hooked = encoder(x)
    torch.testing.assert_close(encoder(x), hooked)
    assert calls == [1]
    for block in encoder.blocks:
        block.mixer.attention.out = Silent(64, 64)
    torch.testing.assert_close(encoder(x)[:, -1:], encoder(x[:, -1:]))


X, WEIGHTS = torch.zeros(5, 4), fresh_weights([(3,)], "cpu")
REFUSED = {
    "x must have 5 rows of 3 columns": lambda: tickwise(X, None, Layers(nn.Linear(3, 4))),
    "h must have 5 rows": lambda: tickwise(X, X[:2], Layers(nn.Linear(4, 4))),
    "x must be float32": lambda: tickwise(X.double(), None, Layers(nn.Linear(4, 4))),
    "down must have 4 rows of 8": lambda: tickwise(None, X, Layers(up=nn.Linear(4, 8))),
    "exit must have 6 rows": lambda: tickwise(None, X, Layers(exit=nn.Linear(4, 7)), 3),
    "only one without an exit": lambda: tickwise(None, X, Layers(), 2),
    "values must have shape": lambda: squared_loss(X, X.T, X[0], 1),
    "asked must be from 0 to 4": lambda: squared_loss(X, X, X[0], 5),
    "a gradient must have 3 numbers": lambda: adamw(WEIGHTS, [X], torch.tensor(0.1), torch.tensor(0)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_wrong_argument_is_named(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message]()
