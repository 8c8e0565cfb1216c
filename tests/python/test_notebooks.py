"""Notebooks share a process under nbdev_test, and a reader's kernel shares one with the package."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

NBS = Path(__file__).parents[2] / "nbs"


def cells(path):
    return [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(path.read_text())["cells"]]


CODE = {
    path: [source for kind, source in cells(path) if kind == "code"]
    for path in sorted(NBS.rglob("[0-9]*.ipynb"))
    if ".ipynb_checkpoints" not in path.parts and "skip_exec: true" not in cells(path)[0][1]
}
EXAMPLES = {
    path.name: "\n".join(cell for cell in code if not cell.startswith("#| export"))
    for path, code in CODE.items()
}


def test_only_the_engine_registers_with_torch():
    registering = r"custom_op\(|triton_op\(|library\.(Library|define|impl)\("
    assert [path.name for path in CODE if re.search(registering, "".join(CODE[path]))] == ["910_engine.ipynb"]


def test_no_example_changes_a_setting_of_the_process():
    setting = (
        r"torch\.(set_(num|default|float32|printoptions)|use_deterministic|backends\.\S+ = |_dynamo\.config)"
        r"|^torch\.set_grad_enabled|os\.environ\[.*\] = |os\.chdir|rcParams|style\.use|pd\.set_option"
        r"|np\.(random\.seed|seterr|set_printoptions)|^warnings\.(simplefilter|filterwarnings)"
    )
    assert [name for name, code in EXAMPLES.items() if re.search(setting, code, re.MULTILINE)] == []


def test_an_example_that_draws_from_the_global_generator_seeds_it():
    draw = r"torch\.(rand|randn|randint|randperm)(_like)?\((?!.*generator=)"
    assert [
        name for name, code in EXAMPLES.items() if re.search(draw, code.split("torch.manual_seed")[0])
    ] == []


RUN_BESIDE_THE_PACKAGE = """
import gc, sys, torch, ma_transformer as mt
from pathlib import Path
from nbdev.test import test_nb
from ma_transformer.blocks import DampedLinOSSLayer, QuantizedLinear

layers = mt.MultiheadAttention(8, 2, mt.Window(3)), DampedLinOSSLayer(4, 8), QuantizedLinear(8, 8)
model, x = torch.nn.Sequential(*layers), torch.randn(1, 6, 8)
traced = torch.jit.trace(model, x, check_trace=False)
table = torch._library.custom_ops.OPDEFS
registered = lambda: {name: id(op) for name, op in table.items() if "ma_transformer" in name}
before, expected = registered(), model(x)
assert all([test_nb(Path(path))[0] for path in sys.argv[1:]])
gc.collect()
assert before and registered() == before
torch.testing.assert_close(traced(x), expected)
"""


@pytest.mark.heavy
def test_running_a_notebook_leaves_the_operators_of_the_package():
    pytest.importorskip("nbdev")
    paths = [path for path, code in CODE.items() if re.search(r"define_\w*operator\(", "".join(code))]
    command = [sys.executable, "-c", RUN_BESIDE_THE_PACKAGE, *paths]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert len(paths) >= 5 and result.returncode == 0, result.stderr
