"""The workloads mean what the patterns mean, and every peer computes them."""

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask

import ma_transformer as mt
from ma_transformer.bench.attention import Problem, _jax_step
from ma_transformer.bench.peers import JaxWindow, block_mask, chunks, full_mask, make_peer, peers_for
from ma_transformer.bench.workloads import WORKLOADS, Workload, make_sparsity

CPU = torch.device("cpu")
SPARSE = [
    Workload(batch, seq, 2, 4, pattern, keys)
    for batch, seq in ((1, 1), (2, 5), (1, 256), (2, 333))
    for pattern, keys in (("window", 1), ("window", 40), ("window", 200), ("dilated", 9), ("timed", 20))
] + [Workload(2, seq, 2, 4, "financial") for seq in (100, 1001, 2050)]
DENSE = [Workload(2, seq, 2, 4, pattern) for seq in (1, 300) for pattern in ("causal", "dense")]


@pytest.mark.parametrize("workload", SPARSE + DENSE, ids=str)
def test_sparsity_is_the_pattern(workload):
    sparsity, at = make_sparsity(workload, CPU), torch.arange(workload.seq)
    mask = sparsity.sees(at[:, None], at[None])
    assert torch.equal(mask, sparsity.pattern.mask(workload.seq, sparsity.times))
    assert sparsity.pairs == mask.sum()
    lags = (at[:, None] - at)[mask]
    assert (sum((near <= lags) & (lags <= far) for near, far in sparsity.bands) == 1).all()


def test_financial_sparsity_has_ten_clusters():
    sparsity = make_sparsity(WORKLOADS["cpu"]["financial"], CPU)
    last, keys = torch.tensor(32767), torch.arange(32768)
    assert sparsity.sees(last, keys).sum() == 512 + 10 * 8
    assert sparsity.pairs == mt.Financial().nnz(32768)


@pytest.mark.parametrize("workload", SPARSE + DENSE, ids=str)
def test_peers_match_the_reference(workload):
    problem = Problem(workload, CPU, seed=0)
    inputs, sparsity = [x.requires_grad_() for x in problem.inputs], problem.sparsity

    def passes(attend):
        out = attend(*inputs)
        return out, *torch.autograd.grad(out, inputs, problem.upstream)

    expected = passes(lambda *qkv: mt.reference_attention(*qkv, sparsity.pattern, times=sparsity.times))
    for name in set(peers_for(workload, CPU)) - {"flex"}:
        torch.testing.assert_close(
            passes(make_peer(name, workload, sparsity, CPU)), expected, atol=2e-5, rtol=1e-4
        )


@pytest.mark.parametrize("build", [chunks, full_mask])
def test_peers_take_slopes(build):
    workload, slopes = Workload(2, 150, 2, 4, "window", 64), torch.tensor([0.5, 0.01])
    problem = Problem(workload, CPU, seed=0)
    expected = mt.reference_attention(*problem.inputs, mt.Window(63), slopes=slopes)
    torch.testing.assert_close(build(workload, problem.sparsity, CPU, slopes)(*problem.inputs), expected)


@pytest.mark.parametrize("seq", [129, 1280, 2100])
@pytest.mark.parametrize("pattern", ["window", "dilated", "timed", "financial", "causal"])
def test_block_mask_is_the_one_pytorch_makes(pattern, seq):
    sparsity = make_sparsity(Workload(1, seq, 1, 1, pattern, 300), CPU)
    ours = block_mask(sparsity, seq, CPU)
    theirs = create_block_mask(ours.mask_mod, None, None, seq, seq, device="cpu")
    for side in ("kv", "full_kv", "q", "full_q"):
        for name in (f"{side}_num_blocks", f"{side}_indices"):
            torch.testing.assert_close(getattr(ours, name), getattr(theirs, name))


@pytest.mark.parametrize("phase", ["forward", "forward_backward"])
def test_jax_window_matches_the_oracle(phase):
    pytest.importorskip("jax")
    problem = Problem(Workload(2, 70, 2, 8, "window", 16), CPU, seed=0)
    step = _jax_step(problem, "jax", lambda: JaxWindow(16, implementation="xla"), phase)
    assert step.error() < 1e-5
