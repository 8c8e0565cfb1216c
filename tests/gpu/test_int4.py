"""Every CUDA kernel for four-bit weights, and what only a GPU can show."""

import numpy as np
import pytest
import torch
from int4_suite import (
    ALIGNED,
    BAD_RUNS,
    RAGGED,
    Layers,
    assert_right,
    check_table,
    each_dtype,
    experts_and_runs,
    operands_of,
    random_problem,
)

import ma_transformer as mt
from ma_transformer.blocks import last_int4_kernel
from ma_transformer.blocks.int4.product import run_kernel

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

HALF_KERNELS = ["hopper-streaming", "streaming", "tiled", "hopper-small", "hopper-medium", "hopper-large"]
KERNELS = [(kernel, dtype) for kernel in HALF_KERNELS for dtype in (torch.bfloat16, torch.float16)]
KERNELS += [("streaming-fp32", torch.float32)]
each_kernel = pytest.mark.parametrize(
    ("kernel", "dtype"), KERNELS, ids=lambda x: str(x).removeprefix("torch.")
)
# Enough rows for each number of tiles in a thread block, and more groups than a table holds.
LARGE = [(3, outputs, 64, None) for outputs in (2500, 6001, 8000, 10500, 12600, 16800, 17000)]
LARGE += [(12, 150, 8320, 128), (9, 14336, 128, 32)]
# Wide enough that every slab is refilled, for some teams once more than for others.
LARGE += [(16, 150, 8384, None), (1, 130, 4288, None), (9, 300, 2112, None), (12, 1700, 4096, None)]
# More tiles than thread blocks, so that each takes several, and more groups than a table holds.
MANY_TILES = [(600, 12003, 160, None), ([300, 0, 1, 520], 6000, 256, 64), (257, 130, 4352, 128)]
# What is left of a run just fits the narrower products, and just does not.
MANY_TILES += [([320, 321, 64, 65], 9000, 192, 64)]


def require(kernel):
    if kernel.startswith("hopper") and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")


class TestLayers(Layers):
    device = "cuda"


@each_kernel
def test_kernel(kernel, dtype):
    require(kernel)
    cases = ALIGNED
    if kernel == "hopper-streaming":
        cases = [case for case in ALIGNED + LARGE if case[0] in range(17) and case[2] % 64 == 0]
    elif kernel.startswith("hopper"):
        cases = ALIGNED + MANY_TILES
    check_table(cases, dtype, "cuda", kernel=kernel)
    assert last_int4_kernel() == kernel


@each_dtype
@pytest.mark.parametrize("transposed", [False, True])
def test_general_kernel(dtype, transposed):
    check_table(ALIGNED + RAGGED, dtype, "cuda", transposed, "general")


@each_dtype
def test_the_kernel_that_is_chosen(dtype):
    check_table([*ALIGNED, *RAGGED, *LARGE[7:9], (600, 4500, 128, None)], dtype, "cuda")


def test_unaligned_tokens_take_the_general_kernel():
    x, operands = random_problem(ALIGNED[2], torch.bfloat16, "cuda")
    shifted = x.new_empty(x.numel() + 1)[1:].view_as(x).copy_(x)
    assert_right(run_kernel(shifted, operands), x, operands)
    assert last_int4_kernel() == "general"
    with pytest.raises(ValueError, match="'streaming' cannot run"):
        run_kernel(shifted, operands, kernel="streaming")


@pytest.mark.parametrize(("kernel", "dtype"), [*KERNELS[2::2], ("general", torch.float32)], ids=str)
def test_unchecked_runs_stay_in_bounds(kernel, dtype):
    """compute-sanitizer sees the bounds. Without it, this shows that no call faults."""
    require(kernel)
    layer, x, *runs = experts_and_runs("cuda")
    x = x.to(dtype)
    for counts, offsets, _ in BAD_RUNS:
        run_kernel(x, operands_of(layer, *torch.tensor([counts, offsets], device="cuda")), kernel=kernel)
    assert_right(run_kernel(x, operands_of(layer, *runs), kernel=kernel), x, operands_of(layer, *runs))


@pytest.mark.heavy
def test_a_graph_replays_with_another_routing():
    layer, x, counts, offsets = experts_and_runs("cuda")
    x, graph = x.bfloat16(), torch.cuda.CUDAGraph()
    layer(x, None, counts, offsets)
    with torch.cuda.graph(graph):
        out = layer(x, None, counts, offsets)
    counts.copy_(torch.tensor([0, 10, 1])), offsets.copy_(torch.tensor([0, 0, 10]))
    graph.replay()
    assert_right(out, x, operands_of(layer, counts, offsets))


@pytest.mark.heavy
def test_a_chain_of_layers_waits_for_each_result():
    """On Hopper, a kernel starts before the one that writes its input has ended."""
    x, operands = random_problem((4, 2048, 2048, None), torch.bfloat16, "cuda")
    operands, graph = operands._replace(scales=operands.scales / 20), torch.cuda.CUDAGraph()
    steps = [x]
    run_kernel(x, operands)
    with torch.cuda.graph(graph):
        for _ in range(6):
            steps.append(run_kernel(steps[-1], operands))
    graph.replay()
    torch.cuda.synchronize()
    assert all(torch.equal(run_kernel(steps[n], operands), steps[n + 1]) for n in range(6))


@pytest.mark.heavy
def test_a_model_with_experts_trains_and_predicts_in_four_bits():
    train, valid, test = mt.split(mt.simulate_ticks(12_000, seed=0))
    model = mt.fit(train, valid, horizons=10, config=mt.ModelConfig(experts=4), epochs=2, device="cuda")
    assert np.isfinite(model.history["train_loss"]).all()
    model.network.head.weight.data.normal_(std=0.1)  # whatever the blend chose, the blocks must count
    for subject in (model.quantize(), model):
        found, expected = (subject.to(device).predict(test)["h10"] for device in ("cuda", "cpu"))
        assert ((found - expected).abs() > 1e-3 * expected.std()).mean() < 0.1  # a near-tie reaches 127 rows
