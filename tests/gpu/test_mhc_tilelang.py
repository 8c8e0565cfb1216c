"""mHC's TileLang kernels on a GPU."""

import importlib.util
import os

import pytest
import torch
from filelock import FileLock
from mhc_suite import (
    CASES,
    LARGE_CASES,
    SMALL,
    Case,
    Pre,
    Where,
    check_parity,
    check_repeats,
    draw,
    manual,
)
from tilelang_cache import fill_cache

from ma_transformer.blocks.mhc import tilelang_ops

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.skipif(not importlib.util.find_spec("tilelang"), reason="needs tilelang"),
]

# Enough tokens for the backward pipeline to turn many times, and to end on a ragged tile.
LONG_CASES = [
    Case((3, 7001, 2, 40), gamma=False),
    Case((3, 7001, 3, 100), torch.float32),
    Case((3, 7001, 8, 33)),
    Case((3, 7001, 8, 328), torch.float32),
    Case((3, 7001, 5, 72), torch.float16),
    Case((1, 9001, 4, 512)),
]


@pytest.fixture
def where():
    return Where("tilelang", "cuda")


@pytest.fixture(scope="module", autouse=True)
def compiled_side_by_side(tmp_path_factory):
    "One test process fills TileLang's cache from every core, while the others wait."
    kinds = {(*case.shape[2:], case.dtype, case.dtype) for case in CASES + LARGE_CASES + LONG_CASES}
    kinds.add((*SMALL.shape[2:], SMALL.dtype, torch.float32))
    plans = [tilelang_ops.plan_for(*kind, True) for kind in kinds]
    arch = tilelang_ops.architecture(torch.device("cuda"))
    folder = tmp_path_factory.getbasetemp()
    done = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "tilelang-compiled"
    with FileLock(done.with_suffix(".lock")):
        if not done.exists():
            done.touch()
            fill_cache(plans, arch)


class TestPre(Pre):
    pass


@pytest.mark.parametrize("case", LARGE_CASES + LONG_CASES, ids=str)
def test_large_shapes_match_float64_and_repeat_exactly(where, case):
    check_parity(where, case)
    check_repeats(where, case)


def test_tensors_may_start_at_any_address():
    inputs, seeds = draw(SMALL, "cuda")
    shifted = [torch.cat([t.flatten()[:1], t.flatten()])[1:].view(t.shape) for t in inputs + seeds]
    assert all(t.data_ptr() % 16 for t in shifted)
    found = manual("tilelang", shifted[:5], shifted[5:])
    torch.testing.assert_close(found, manual("tilelang", inputs, seeds), rtol=0, atol=0)


def test_a_graph_captures_every_launch():
    "A launch on any stream but the current one would be missing from the replay."
    inputs, seeds = draw(SMALL, "cuda")
    manual("tilelang", inputs, seeds)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = manual("tilelang", inputs, seeds)
    for tensor in inputs + seeds:
        tensor.normal_()
    graph.replay()
    torch.testing.assert_close(found, manual("tilelang", inputs, seeds), rtol=0, atol=0)


def test_tokens_beyond_two_billion_values_equal_the_first():
    if torch.cuda.mem_get_info()[0] < 16 << 30:
        pytest.skip("needs 16 GiB")
    inputs, seeds = draw(Case((1, 1000, 4, 512)), "cuda")
    x, *many_seeds = (t.expand(1100, *t.shape[1:]).contiguous() for t in (inputs[0], *seeds))
    assert x.numel() > 2**31
    outputs, gradients = manual("tilelang", [x, *inputs[1:]], many_seeds)
    want_outputs, want_gradients = manual("tilelang", inputs, seeds)
    for got, want in zip((*outputs, gradients[0]), (*want_outputs, want_gradients[0]), strict=True):
        assert torch.equal(got[-1:], want)
    for got, want in zip(gradients[1:], want_gradients[1:], strict=True):
        torch.testing.assert_close(got / 1100, want, rtol=1e-3, atol=2e-5 * want.abs().max().item())
