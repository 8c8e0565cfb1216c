"""mHC's TileLang kernels without a GPU: run through the C target, and compiled for Hopper."""

import importlib.util
import shutil
import subprocess
import sys

import pytest
import torch
from mhc_suite import SMALL, Case, Pre, Where, check_parity, draw

from ma_transformer.blocks import mhc_forward_pre
from ma_transformer.blocks.mhc.tilelang_ops import chunking, compiled, plan_for

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(not importlib.util.find_spec("tilelang"), reason="needs tilelang"),
]


@pytest.fixture
def where():
    return Where("tilelang", "cpu")


class TestPre(Pre):
    # Few widths, since each is compiled. The long case has chunks of several tiles, and a ragged last one.
    @pytest.mark.parametrize(
        "case",
        [SMALL, Case((1, 8300, 4, 24), gamma=False), Case((1, 35, 3, 300), torch.float32)],
        ids=str,
    )
    def test_both_passes_match_float64(self, where, case):
        check_parity(where, case)


@pytest.mark.parametrize("tokens", [1, 64, 65, 129, 8193, 10**6 + 1])
def test_chunks_cover_the_tokens_and_fill_the_pipeline(tokens):
    plan = plan_for(4, 512, torch.bfloat16, torch.bfloat16, True)
    chunks, steps = chunking(plan, tokens)
    assert plan.stages <= steps <= 64
    assert (chunks - 1) * steps * plan.tokens_per_tile < tokens <= chunks * steps * plan.tokens_per_tile


@pytest.mark.parametrize(
    ("n", "device", "cause"), [(9, "cpu", "at most 8 streams, not 9"), (4, "meta", "the tensors are on meta")]
)
def test_what_the_kernels_cannot_take_is_refused(n, device, cause):
    inputs, _ = draw(Case((1, 2, n, 8)), device)
    with pytest.raises(RuntimeError, match=f"'tilelang' cannot run.*{cause}"):
        mhc_forward_pre(*inputs[:4], backend="tilelang")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_the_kernels_compile_for_hopper_with_tensor_cores_and_no_atomics(direction, capfd):
    plan = plan_for(8, 256, torch.bfloat16, torch.bfloat16, True)
    source = compiled(plan, direction, "sm_90a").get_kernel_source()
    assert "tl::wgmma" in source and "tl::cp_async_gs" in source
    assert "atomic" not in source.lower()
    assert "ThreadSync" not in capfd.readouterr().err  # its warning that a barrier could not be placed


def test_the_launcher_imports_without_tilelang():
    "Its notebook and these files must load where TileLang is missing."
    script = "import sys; sys.modules['tilelang'] = None; import ma_transformer.blocks.mhc.tilelang_ops"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
