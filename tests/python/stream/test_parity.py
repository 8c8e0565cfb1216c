"The stream against `predict`, which shares no code with it."

import json

import numpy as np
import pandas as pd
import pytest
import torch
from markets import SAMPLE_DATA, book, random_model, random_walk, small_model, without_side

import ma_core
import ma_transformer as mt

SAMPLES = (
    json.loads((SAMPLE_DATA / "expected.json").read_text())
    if (SAMPLE_DATA / "expected.json").exists()
    else {}
)
TICKS = mt.simulate_ticks(3000, seed=5, sessions=2)
PATTERNS = [
    mt.Window(0),
    mt.Window(63),
    mt.Window(10**12),
    mt.Dilated(9, 7),
    mt.TimeWindow(0),
    mt.TimeWindow("3s"),
    mt.TimeWindow("1h"),
    mt.Financial(20, 100, 4, 3),
    mt.Financial(40, 10, 15, 6),
    mt.Window(5) | mt.Dilated(6, 4) | mt.Dilated(5, 6) | mt.TimeWindow("500ms"),
    mt.Causal(),
    mt.Global(0),
    mt.Dense() & mt.Causal(),
    mt.BlockSparse(24) & mt.Causal(),
    mt.Longformer(17, 3) & mt.Causal(),
    (mt.Global(1100) | mt.TimeWindow("1s")) & mt.Causal(),
    mt.BigBird(8, 2, 3, 16, seed=7) & mt.Causal(),
]


def assert_same(found, expected):
    assert found.index.equals(expected.index) and found.columns.equals(expected.columns)
    assert found.isna().equals(expected.isna()) and found.attrs == expected.attrs
    assert (expected.std() > 0).all()
    assert ((found - expected).abs().max() / expected.std()).max() < 1e-4


def assert_streams(model, ticks):
    assert_same(model.stream().replay(ticks), model.predict(ticks))


@pytest.fixture(params=ma_core._build_info()["isas"])
def isa(request):
    before = ma_core._build_info()["isa"]
    ma_core._use_isa(request.param)
    yield request.param
    ma_core._use_isa(before)


@pytest.mark.parametrize("decay", [False, True])
@pytest.mark.parametrize("pattern", PATTERNS, ids=repr)
def test_every_causal_pattern(pattern, decay):
    assert_streams(random_model(TICKS, width=16, pattern=pattern, decay=decay), TICKS)


@pytest.mark.parametrize("width, heads", [(3, 3), (21, 3), (32, 2), (64, 2), (64, 1), (80, 1), (100, 5)])
def test_every_shape_on_every_instruction_set(width, heads, isa):
    model = random_model(TICKS[:400], width=width, heads=heads, ff_mult=3, decay=True)
    assert f" on {isa}:" in repr(model.stream())
    assert_streams(model, TICKS[:400])


@pytest.mark.parametrize("width", [3, 21, 64, 80])
def test_hyper_connections_on_every_instruction_set(width, isa):
    assert_streams(random_model(TICKS[:400], width=width, heads=1, layers=3, residual="mhc"), TICKS[:400])


@pytest.mark.parametrize("spread", [0, 10, 300])
def test_mixing_logits_of_any_size(spread, isa):
    "Wild logits leave Sinkhorn far from settled, so the rounds must be the same in number and in order."
    model = random_model(TICKS[:200], width=16, residual="mhc")
    for name, weight in model.network.named_parameters():
        if "connections" in name and name.endswith("bias"):
            weight.data *= spread
    assert_streams(model, TICKS[:200])


@pytest.mark.parametrize("residual", ["plain", "mhc"])
def test_half_precision_is_the_model_with_its_matrices_rounded(residual, isa):
    model = random_model(TICKS[:400], width=72, residual=residual)
    with torch.no_grad():
        model.network.encoder.embed.weight[0] *= 1e-4  # subnormal in float16
        found, exact = model.stream(weights="float16").replay(TICKS[:400]), model.predict(TICKS[:400])
        for name, weight in model.network.named_parameters():
            if weight.ndim == 2 and name != "head.weight":
                weight.copy_(weight.half())
    assert_same(found, model.predict(TICKS[:400]))
    assert 1e-4 < ((found - exact).abs().max() / exact.std()).max() < 1e-2


@pytest.mark.parametrize("width, group_size", [(6, None), (42, None), (64, 32), (128, 64), (128, 128)])
def test_four_bits_on_every_instruction_set(width, group_size, isa):
    model = random_model(TICKS[:200], width=width, heads=2, layers=1, ff_mult=3)
    assert_streams(model.quantize(group_size=group_size), TICKS[:200])


@pytest.mark.parametrize("labels", ["change", "classes"])
def test_a_trained_model(labels):
    assert_streams(small_model(labels), without_side(TICKS, [7, 900]))


@pytest.mark.parametrize("trades", [False, True])
@pytest.mark.parametrize("sizes", [False, True])
@pytest.mark.parametrize("levels", [1, 2, 4, 7, 12])
def test_every_kind_of_book(levels, sizes, trades):
    ticks = mt.simulate_ticks(500, levels=levels)
    ticks = ticks if trades else ticks.drop(columns=ticks.filter(like="trade").columns)
    ticks = ticks if sizes else ticks.assign(**ticks.filter(regex="(bid|ask)_sz") * 0)
    assert_streams(random_model(ticks, width=16), ticks)


def test_an_untidy_book(isa):
    rng = np.random.default_rng(0)
    ticks = without_side(without_side(TICKS, [0, 1, 2, 50, 51, 1500]), [51, 52, 700], "bid")
    ticks = ticks.astype({"trade_side": float})
    for column, value in [
        ("bid_px_04", np.nan),
        ("ask_px_01", np.nan),
        ("bid_sz_00", 0),
        ("ask_sz_00", 0),
        ("ask_sz_02", np.nan),
        ("bid_sz_00", np.nan),
        ("trade_px", np.nan),
        ("trade_sz", np.nan),
        ("trade_side", np.nan),
        ("bid_px_00", ticks["ask_px_00"]),  # locked
        ("bid_px_00", ticks["ask_px_00"] + 0.03),  # crossed
        ("ask_sz_00", 1e12),
    ]:
        ticks[column] = ticks[column].mask(rng.random(len(ticks)) < 0.04, value)
    assert_streams(random_model(TICKS), ticks)


@pytest.mark.parametrize("mid, spread", [(1e-6, 1e-9), (1e9, 1), (-5, 0.01), (100, 0)])
def test_any_scale_of_price(mid, spread):
    steps = np.random.default_rng(0).integers(-1, 2, 300).cumsum()
    assert_streams(random_model(random_walk(300)), book(mid + steps * (spread or 0.01), spread))


def test_the_users_own_columns():
    rng = np.random.default_rng(0)
    news = np.where(rng.random(len(TICKS)) < 0.1, np.nan, 1e6 + rng.normal(size=len(TICKS)))
    ticks = TICKS.assign(**{"news, é": news, "halted": rng.random(len(TICKS)) < 0.5})
    model = random_model(ticks, own=("news, é", "halted"), pattern=mt.Dilated(3, 50))
    assert model.stream().columns == model.features.columns
    assert_streams(model, ticks)


def test_symbols_sessions_and_a_converted_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("ma_transformer.stream.live._TABLE", 250)
    ticks, model = mt.simulate_ticks(2400, symbols=2, sessions=2), random_model(TICKS, width=16)
    assert_streams(model, ticks.assign(session=0)[600:1800].set_index(pd.RangeIndex(1200, 0, -1)))
    ticks.to_parquet(tmp_path / "ticks.parquet")
    mt.convert_ticks(tmp_path / "ticks.parquet", tmp_path / "converted")
    assert_streams(model, mt.open_ticks(tmp_path / "converted"))


@pytest.mark.filterwarnings("ignore:rows out of time order")
@pytest.mark.parametrize("name", [name for name, facts in SAMPLES.items() if facts.get("rows", 0) >= 1000])
def test_real_samples(name):
    ticks = mt.read_ticks(SAMPLE_DATA / name)[:4000]
    pattern = mt.Financial(32, 200, 4, 5) | mt.TimeWindow("50ms")
    assert_streams(random_model(ticks, width=16, pattern=pattern, decay=True), ticks)


@pytest.mark.heavy
def test_no_drift_and_flat_memory_over_long_sessions():
    ticks = mt.simulate_ticks(200_000, sessions=2, levels=1)
    model = random_model(ticks[:5000], width=16, layers=1, decay=True)
    stream = model.stream()
    before = stream.nbytes
    assert_same(stream.replay(ticks), model.predict(ticks))
    assert stream.nbytes == before
