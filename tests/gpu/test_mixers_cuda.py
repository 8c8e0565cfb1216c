"""Training and forecasting with oscillators and hyper-connections on the GPU."""

import numpy as np
import pytest
import torch
from markets import ic, other_future

import ma_transformer as mt
from ma_transformer.data.simulate import best_score

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize(
    "config",
    [{"mixer": "linoss"}, {"mixer": "hybrid"}, {"residual": "mhc"}, {"residual": "mhc", "mixer": "hybrid"}],
    ids=str,
)
def test_fit_and_predict(config):
    ticks, test = mt.simulate_ticks(60_000), mt.simulate_ticks(30_000, seed=1)
    model = mt.fit(*mt.split(ticks)[:2], config=mt.ModelConfig(**config), epochs=4, device="cuda")
    assert model.training["backend"] == "cuda"
    assert (ic(model, test) > [0.85, 0.8, 0.7] * best_score(test)).all()
    assert sum(model.training["blend"][0][:2]) > 0.3  # the network, and not the linear path alone
    forecast = model.predict(test)
    assert model.predict(other_future(test, 5001))[:5001].equals(forecast[:5001])
    np.testing.assert_allclose(forecast, model.to("cpu").predict(test), atol=1e-3 * forecast.std().min())
