"""What the classifier's notebook does not show."""

import numpy as np
import pytest
import torch

from ma_transformer.data import UEA
from ma_transformer.research import Recipe, fit_classifier, follow_paper
from ma_transformer.series.classify import _distorted

TINY = Recipe(steps=3, hidden_dim=4, ssm_size=2, num_blocks=1)


def series(labels):
    values = np.random.default_rng(0).normal(size=(len(labels), 9, 2))
    values[0, 3] = np.nan
    return UEA("", "Noise", loader=lambda *_: (values, labels))


def test_a_seed_fixes_the_model_and_leaves_the_global_generator_alone():
    train, before = series([0, 1] * 4), torch.get_rng_state()
    first, again, other = (
        fit_classifier(train, train, TINY, seed=seed).network.head.weight for seed in (1, 1, 2)
    )
    assert torch.equal(first, again) and not torch.equal(first, other) and first.isfinite().all()
    assert torch.equal(torch.get_rng_state(), before)


def test_distortion_reads_no_padding_and_keeps_the_order():
    torch.manual_seed(0)
    mask = torch.arange(20) < torch.tensor([[20], [7], [1]])
    ramps = torch.arange(1.0, 21).where(mask, torch.nan)[..., None]
    out = _distorted(ramps, mask, 0.5)[..., 0]
    assert (out.diff()[mask[:, 1:]] > 0).all() and out.isfinite().all()
    torch.testing.assert_close(out[:, -1] / out[:, 0], torch.tensor([20.0, 7, 1]))


def test_what_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="has the classes"):
        fit_classifier(series([0, 1] * 4), series([0, 2] * 4), TINY)
    with pytest.raises(ValueError, match="'Noise' needs a recipe"):
        follow_paper("", "Noise")
