"""The harness's CUDA clock, and the peers that need no compiling."""

import pytest
import torch

from ma_transformer.bench import Settings, run_suite

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def test_attention_suite_on_cuda(tmp_path):
    settings = Settings(device="cuda", repeats=3, workloads=["tick", "causal"], sweeps=["length=1001"])
    rows = run_suite("attention", settings, out_dir=tmp_path).rows
    sure = [row for row in rows if row["contender"] in ("ours", "flash2", "sdpa-chunks")]
    assert len(sure) == 10 and [row["failure"] for row in sure if "failure" in row] == []
    output_mb = {row["case"]: 1001 * 2 * row["params"]["dim"] * 2 / 1e6 for row in sure}
    assert all(row["samples"] == 3 and row["peak_mb"] >= 0.99 * output_mb[row["case"]] for row in sure)


def test_train_suite_on_cuda(tmp_path):
    settings = Settings(device="cuda", repeats=2, workloads=["default"], peers=["sdpa-mask"])
    rows = run_suite("train", settings, out_dir=tmp_path).rows
    assert [row.get("failure") or row.get("note") for row in rows] == [None, None]
    assert all(any(cost["name"] == "attention" and cost["ms"] > 0 for cost in row["profile"]) for row in rows)


def test_bridge_suite_on_cuda(tmp_path):
    rows = run_suite("bridge", Settings(device="cuda", repeats=2, peers=["flash2"]), out_dir=tmp_path).rows
    assert len(rows) == 16 and [row["failure"] for row in rows if "failure" in row] == []
