"""The Triton kernels in Triton's interpreter.

That is chosen before Triton is imported, and holds for the process. So this file runs itself in another.
"""

import importlib.util
import os
import subprocess
import sys

import pytest
import torch
from mhc_suite import Case, Pre, Rest, Where, check_parity

from ma_transformer.blocks.mhc import tiles

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
INTERPRETER = Where("triton", "cpu")

if os.environ.get("TRITON_INTERPRET") != "1":

    @pytest.mark.heavy
    def test_this_file_passes_in_the_interpreter():
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
        done = subprocess.run(
            command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
        )
        assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr

else:

    class TestKernels(Pre, Rest):
        @pytest.fixture
        def where(self):
            return INTERPRETER

    @pytest.mark.parametrize(("splits", "steps"), [(0, 1), (1, 2), (4, 4)])
    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
    def test_the_plans_of_larger_sizes(monkeypatch, splits, steps, dtype):
        tile = tiles.Tile(16, 32)
        plan = tiles.Plan(splits, tile, tile, tile, tile, steps, tile, tile)
        monkeypatch.setattr(tiles, "plan", lambda *_: plan)
        check_parity(INTERPRETER, Case((1, 41, 2, 43), dtype))
