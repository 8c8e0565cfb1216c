"""The operators of a training step on the CUDA kernels, and what only a GPU can show."""

import pytest
import torch
from training_suite import Case, Step, assert_near, draw, exactly, solved

from ma_transformer.model.tickwise import tickwise

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class TestStep(Step):
    @pytest.fixture
    def device(self):
        return "cuda"


def test_a_batch_that_fills_the_card():
    arguments, upstream = draw(Case((40_003,), 64, 64, 128, 64, 3, narrow="xy"), "cuda")
    found = solved(tickwise, arguments, upstream)
    assert_near(found, exactly(arguments, upstream, "cuda"), "cuda")
    assert all(map(torch.equal, found, solved(tickwise, arguments, upstream)))
