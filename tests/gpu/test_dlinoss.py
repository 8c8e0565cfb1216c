"""The scan's suite on the CUDA kernels, and what only a GPU can show."""

import pytest
import torch
from dlinoss_suite import (
    SMALL,
    Case,
    Scan,
    Where,
    assert_within,
    draw,
    each_variant,
    errors,
    found,
    solved,
    widen,
)

from ma_transformer import data
from ma_transformer.blocks.linoss.layers import DampedLinOSSBackbone
from ma_transformer.blocks.linoss.scan import run_dlinoss

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

CUDA, CPU = Where("cuda", "cuda"), Where("cpu", "cpu")


class TestScan(Scan):
    @pytest.fixture
    def where(self):
        return CUDA


@each_variant
@pytest.mark.parametrize(
    "case",
    [Case(1100, 33, 130, True, 700), Case(5001, 9, 100, True, 3000), Case(300_001, 1, 5, True, 100_000)],
    ids=["wide", "a few chunks", "many chunks"],
)
def test_large_problems_equal_the_cpu_and_repeat_exactly(variant, case):
    problem = draw(variant, case, radii=(0.99, 0.9999))
    results = found(CUDA, variant, problem)
    assert_within(1e-4, errors(results, found(CPU, variant, problem)))
    assert all(torch.equal(x, results[name]) for name, x in found(CUDA, variant, problem).items())


@pytest.mark.heavy
def test_more_than_two_to_the_31_numbers():
    if torch.cuda.mem_get_info()[0] < 24 * 2**30:
        pytest.skip("needs 24 GiB of GPU memory")
    a, g, h, column = (x.cuda() for x in draw("imex1", Case(4200, 1, 64))[0].values())
    out = run_dlinoss("imex1", a, g, h, column.expand(-1, 8192, -1))
    assert out.numel() > 2**31
    assert_within(1e-5, errors({"out": out[:, -1:]}, {"out": run_dlinoss("imex1", a, g, h, column)}))


def test_a_captured_graph_replays_both_passes():
    a, g, h, bu = (x.cuda().requires_grad_() for x in draw("imex1", Case(3000, 2, 8))[0].values())

    def both():
        out = run_dlinoss("imex1", a, g, h, bu)
        return out.detach(), *torch.autograd.grad(out, (a, g, h, bu), out.detach())

    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        both()
    with torch.cuda.graph(graph):
        captured = both()
    bu.detach().normal_()
    graph.replay()
    assert all(map(torch.equal, captured, both()))


def test_complex128_says_that_it_takes_the_slow_path():
    problem, expected = solved("imex1", SMALL)
    with pytest.warns(UserWarning, match="slower 'torch' back end"):
        assert_within(1e-11, errors(found(Where("auto", "cuda"), "imex1", problem, widen), expected))
    with pytest.raises(RuntimeError, match="no complex128"):
        found(CUDA, "imex1", problem, widen)


def test_the_backbone_under_autocast_follows_the_cpu():
    torch.manual_seed(0)
    backbone, x = DampedLinOSSBackbone(2, 3, 16, 8, dropout=0), torch.randn(4, 700, 3)
    mask = torch.arange(700) < torch.tensor([[700], [650], [20], [1]])
    expected = backbone(x, mask).features.detach()[mask]
    with torch.autocast("cuda", torch.bfloat16):
        out = backbone.cuda()(x.cuda(), mask.cuda())
    out.pooled.sum().backward()
    assert (out.features.cpu()[mask] - expected).norm() < 0.05 * expected.norm()
    assert all(weight.grad.isfinite().all() for weight in backbone.parameters())


def test_transforms_keep_the_device():
    sample = {"values": torch.ones(5, 2, device="cuda")}
    steps = [data.AddTime(), data.NormalizeTime(), data.ToWindowedLogSignature(2, 2, "hall")]
    result = data.Compose([*steps, data.SegmentFixedLength(4)])(sample)
    assert all(x.is_cuda for x in data.path_collate([result]).values()) and result["times"].is_cuda
