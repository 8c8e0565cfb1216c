"""mHC's suite on the Triton kernels, and what only a GPU can show."""

import pytest
import torch
from mhc_suite import (
    GRADIENTS,
    LARGE_CASES,
    OUTPUTS,
    SMALL,
    Case,
    Pre,
    Rest,
    Where,
    assert_matches,
    check_layer,
    check_parity,
    check_repeats,
    draw,
    draw_layer,
    layer_gradients,
    manual,
)

from ma_transformer.blocks import last_mhc_backend, mhc_forward_pre, mhc_post

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

TRITON = Where("triton", "cuda")
MORE_CASES = [
    Case((8, 4096, 4, 1024), gamma=False),
    Case((3, 3001, 2, 768)),
    Case((3, 1001, 3, 1000)),
    Case((3, 1001, 8, 200)),
    Case((1, 9000, 8, 257), torch.float32),
    Case((5, 20011, 4, 64), torch.float16),
    Case((1, 300, 1, 48)),
    Case((1, 300, 5, 48)),
]


class TestKernels(Pre, Rest):
    @pytest.fixture
    def where(self):
        return TRITON


@pytest.mark.parametrize("case", LARGE_CASES + MORE_CASES, ids=str)
def test_large_problems_match_float64_and_repeat_exactly(case):
    check_parity(TRITON, case)
    check_repeats(TRITON, case)


@pytest.mark.parametrize("shape", [(4, 512, 4, 512), (2, 301, 8, 300), (8, 128, 4, 64)], ids=str)
def test_large_layers_match_float64(shape):
    check_layer(TRITON, shape)


def test_a_layer_in_bfloat16_is_near_float64_and_repeats_exactly():
    layer, x, seed = draw_layer(TRITON, (4, 512, 4, 512))
    layer.sublayer, x, seed = torch.nn.Identity(), x.bfloat16(), seed.bfloat16()
    found = layer_gradients(layer, x, seed)
    torch.testing.assert_close(layer_gradients(layer, x, seed), found, rtol=0, atol=0)
    layer.double().backend = "golden"
    for got, want in zip(found, layer_gradients(layer, x.double(), seed), strict=True):
        assert (got - want).norm() < 1e-2 * want.norm()


def test_auto_is_triton_and_warns_where_it_cannot_be():
    inputs = draw(SMALL, "cuda")[0][:4]
    mhc_forward_pre(*inputs)
    assert last_mhc_backend() == "triton"
    with pytest.warns(UserWarning, match="slower 'golden'.*float64"):
        mhc_forward_pre(*(t.double() for t in inputs))
    assert last_mhc_backend() == "golden"


def test_a_kernel_compiled_for_aligned_tensors_is_not_given_others():
    inputs, seeds = draw(Case((2, 64, 4, 128)), "cuda")
    wanted = manual("triton", inputs, seeds)
    shifted = (
        [torch.cat([t.flatten()[:1], t.flatten()])[1:].view(t.shape) for t in ts] for ts in (inputs, seeds)
    )
    found = manual("triton", *shifted)
    assert_matches(OUTPUTS + GRADIENTS, (*found[0], *found[1]), (*wanted[0], *wanted[1]))


def test_a_step_under_autocast_is_captured_in_a_cuda_graph():
    layer, x, seed = draw_layer(TRITON, (8, 128, 4, 64))
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def step():
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            return [t.detach() for t in layer_gradients(layer, x, seed)]

    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    with torch.cuda.graph(graph, stream=side):
        found = step()
    x.normal_()
    graph.replay()
    torch.testing.assert_close(found, step(), rtol=0, atol=0)


@pytest.mark.heavy
def test_streams_of_more_than_2_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 30e9:
        pytest.skip("needs 30 GB of GPU memory")
    inputs, seeds = draw(Case((1, 1024, 4, 1024), gamma=False), "cuda")

    def run(copies):
        x, *tiled = (t.expand(copies, *t.shape[1:]).contiguous() for t in (inputs[0], *seeds))
        outputs, gradients = manual("triton", [x, *inputs[1:]], tiled)
        y = mhc_post(x.requires_grad_(), *tiled)
        by_token = *outputs, gradients[0], y, *torch.autograd.grad(y, x, x.detach())
        return *(t[-1].detach().clone() for t in by_token), *(t / copies for t in gradients[1:])

    assert_matches(range(13), run(520), run(1))
