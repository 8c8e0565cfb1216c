"""Several symbols, trained on the CUDA kernels. The trained market layer forecasts on the CPU."""

import copy

import numpy as np
import pytest
import torch
from markets import gap, scaled
from together import A, B, market

import ma_transformer as mt
from ma_transformer.model.market import marks
from ma_transformer.model.together import Recorder, record_type

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.filterwarnings("ignore:silent for"),
]

TICKS, TEST = (market(90_000, 3, "50ms", seed, signal=0, levels=1) for seed in (0, 1))


def fitted():
    return mt.fit(*mt.split(TICKS)[:2], 10, together=True, context=[A], epochs=6, device="cuda")


@pytest.fixture(scope="module")
def model():
    return fitted()


def test_a_planted_lead_is_found_and_the_stream_agrees(model):
    forecast, followers = model.predict(TEST), TEST["symbol"] != A
    assert model.training["backend"] == "cuda" and model.market.head.weight.is_cpu
    assert mt.evaluate(forecast[followers], TEST[followers])["ic"].min() > 0.2
    live = model.stream().replay(TEST)
    assert live.isna().equals(forecast.isna()) and gap(live, forecast) < 1e-3


@pytest.mark.parametrize("count", [512, 70_000])
def test_the_cuda_kernels_attend_as_the_cpu_does_on_a_markets_two_clocks(model, count):
    "With many equal stamps, a decay and segments."
    rows = Recorder(model, [A], record_type(model))(TEST)
    rows = rows[np.lexsort((rows["symbol"], rows["time"]))][:count]
    given = [torch.from_numpy(rows[name].copy()) for name in ("x", "time")]
    given.append(marks(rows["symbol"], rows["opening"]))
    expected = model.market.layer(*(each[None] for each in given))[0]
    found = copy.deepcopy(model.market.layer).cuda()(*(each[None].cuda() for each in given))[0].cpu()
    wrong = (~((found - expected).abs() < 1e-2)).any(1).nonzero().flatten().tolist()
    assert not wrong, f"{len(wrong)} rows: {wrong[:10]} to {wrong[-10:]}"


def test_a_seed_repeats(model):
    assert fitted().predict(TEST).equals(model.predict(TEST))


@pytest.mark.parametrize("row", range(31_000, 59_000, 7001))
def test_other_symbols_at_or_after_a_stamp_change_no_bit_up_to_it(model, row):
    stamp = TEST["time"][row]
    later = (TEST["symbol"] != B) & (TEST["time"] >= stamp)
    kept = TEST.index[~later & (TEST["time"] <= stamp)]
    expected = model.predict(TEST).loc[kept]
    for changed in (scaled(TEST, 1 + 0.01 * later.to_numpy()[:, None]), TEST[~later]):
        assert model.predict(changed).loc[kept].equals(expected)
