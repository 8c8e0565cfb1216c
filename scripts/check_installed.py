"""The part of `check-install` that runs inside a new environment: check_installed.py OUT [--every-kernel]."""

import json
import sys
from importlib import metadata, util
from pathlib import Path

import numpy as np

import ma_transformer as mt

CHECKOUT = Path(__file__).parents[1]


def check_files():
    "The installed files are the exported modules, the engine, its stub and the command, exactly."
    assert Path(mt.__file__).is_relative_to(sys.prefix), f"{mt.__file__} is not in the new environment"
    assert not any(map(util.find_spec, ("nbdev", "fastcore"))), "a development tool was installed"
    files = metadata.files("ma-transformer")
    found = {str(file) for file in files if file.suffix != ".pyc" and not file.parts[0].endswith("dist-info")}
    expected = {str(file.relative_to(CHECKOUT)) for file in CHECKOUT.glob("ma_transformer/**/*.py")}
    expected -= {"ma_transformer/_modidx.py"}
    expected |= {"ma_transformer/py.typed", "ma_core-stubs/__init__.pyi", "../../../bin/ma-transformer"}
    expected |= {"_ma_command.py", Path(util.find_spec("ma_core").origin).name}
    assert found == expected, f"stray: {found - expected or 'none'}; missing: {expected - found or 'none'}"


def check_run(out):
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["mean_ic"] > 0, f"the model learnt nothing: its IC is {metrics['mean_ic']}"
    assert mt.load(out / "model.safetensors").horizons == (10, 50, 100)
    assert "</html>" in (out / "report.html").read_text()


def run_every_kernel():
    "Attention and the oscillators, both ways; then INT4, and the stream, which must agree with batch."
    train, valid, test = mt.split(mt.simulate_ticks(2000, levels=1))
    config = mt.ModelConfig(width=32, layers=2, heads=1, mixer="hybrid")
    model = mt.fit(train, valid, (10,), config=config, epochs=1, device="cpu")
    for each in (model, model.quantize()):
        batch = each.predict(test).to_numpy()
        np.testing.assert_allclose(each.stream().replay(test), batch, atol=1e-3 * batch.std())


if __name__ == "__main__":
    check_files()
    check_run(Path(sys.argv[1]))
    if "--every-kernel" in sys.argv:
        run_every_kernel()
    print(f"Checked. Instruction sets here: {', '.join(mt.backends()['cpu']['isas'])}")
