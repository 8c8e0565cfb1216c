"A changed name, type or shape of a tensor is damage, in a model or a checkpoint of any version."

import json
from pathlib import Path

import pandas as pd
import pytest

import ma_transformer as mt

STORED = Path(__file__).parents[2] / "promises" / "version_1"
TICKS = pd.read_parquet(STORED / "ticks.parquet")
pytestmark = pytest.mark.filterwarnings("ignore:the forecast of")


def fit(checkpoint):
    config = mt.ModelConfig(width=8, layers=1, heads=2, ff_mult=1, pattern=mt.Financial(16, 20, 2, 3))
    settings = {"features": ["mine"], "labels": "classes", "epochs": 4, "batch_ticks": 256, "device": "cpu"}
    return mt.fit(TICKS[:1000], TICKS[1000:1300], (5, "2s"), config=config, checkpoint=checkpoint, **settings)


def damaged_copies(whole):
    "The file with one change in its header: for a few tensors of each part, and for the description."
    end = 8 + int.from_bytes(whole[:8], "little")
    header = json.loads(whole[8:end])
    for name in {name.split(".")[0]: name for name in header if name != "__metadata__"}.values():
        entry, rest = header[name], {other: each for other, each in header.items() if other != name}
        for changed in (
            {chr(ord(name[0]) ^ 1) + name[1:]: entry},
            {name[:-1] + chr(ord(name[-1]) ^ 1): entry},
            {name: entry | {"dtype": {"F32": "I32", "F64": "I64", "I64": "U64"}[entry["dtype"]]}},
            {name: entry | {"shape": [1, *entry["shape"]]}},
        ):
            text = json.dumps(rest | changed).encode()
            yield len(text).to_bytes(8, "little") + text + whole[end:]
    for word, offset in ((b"ma_transformer", 0), (b"format", 0), (b"format", 12), (b"version", 11)):
        at = whole.index(word) + offset
        yield whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("name", "load"), [("classes.safetensors", mt.load), ("midway.checkpoint", fit)])
def test_a_changed_header_is_damage(name, load, version, tmp_path):
    path = STORED / name
    if version == 2:
        fit(tmp_path / "midway.checkpoint").save(tmp_path / "classes.safetensors")
        path = tmp_path / name
    for content in damaged_copies(path.read_bytes()):
        (tmp_path / "copy").write_bytes(content)
        with pytest.raises(ValueError, match="copy is damaged"):
            load(tmp_path / "copy")
