"`ma-transformer run` on each target that is not the change alone."

import json

import numpy as np
import pytest

import ma_transformer as mt
from ma_transformer.cli import app


@pytest.mark.parametrize(
    ("options", "outputs", "words"),
    [
        (["--labels", "volatility", "--drop", "*@1024"], ["h5_vol"], "the volatility of the mid"),
        (["--quantiles", "0.1,0.9"], ["h5", "h5_q10", "h5_q90"], "between the outermost quantiles"),
        (["--labels", "column:<mine>"], ["<mine>"], "the column &lt;mine&gt;"),
    ],
)
def test_it_is_trained_scored_and_reported(options, outputs, words, tmp_path):
    ticks = mt.simulate_ticks(2000, levels=1)
    ticks.assign(**{"<mine>": np.log(ticks["bid_sz_00"])}).to_parquet(file := tmp_path / "ticks.parquet")
    usual = ["--horizons", "5", "--epochs", "1", "--device", "cpu", "--out", str(out := tmp_path / "out")]
    app(["run", str(file), *usual, *options], standalone_mode=False)
    assert mt.load(out / "model.safetensors").outputs == outputs
    assert words in (out / "report.html").read_text()
    assert json.loads((out / "metrics.json").read_text())["ic"]["ridge"]["h5"] > 0
