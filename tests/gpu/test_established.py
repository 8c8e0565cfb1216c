"""ma_core's own tensors on a CUDA device."""

import numpy as np
import pytest
import torch
from attention_suite.tools import assert_same, with_gradients

import ma_core
import ma_transformer as mt

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def test_values_go_there_and_back():
    tensor, values = ma_core.create_tensor([2, 3, 4, 5], "cuda"), np.arange(120).reshape(2, 3, 4, 5)
    assert tensor.device() == ma_core.Device.CUDA and not tensor.to_numpy().any()
    tensor.copy_from_numpy(values)
    shared = mt.ma_core_to_pytorch(tensor)
    assert shared.is_cuda and np.array_equal(shared.cpu(), values)
    tensor.fill(2)
    assert (shared == 2).all()
    with pytest.raises(BufferError):
        memoryview(tensor)
    with pytest.raises(ValueError, match="is on cpu"):
        ma_core.compute_dense_attention(tensor, tensor, ma_core.create_tensor([2, 3, 4, 5]))


def test_the_factory_and_the_module_run_on_the_kernels():
    tensors = torch.randn(4, 2, 200, 2, 20, generator=torch.Generator().manual_seed(0)).cuda()
    expected = with_gradients(mt.reference_attention, *tensors[:3], mt.Window(9), grad=tensors[3])
    module = mt.MACoreAttention(sparse=True, window_size=9, use_causal_mask=True)
    assert_same(with_gradients(module, *tensors[:3], grad=tensors[3]), expected, exact=False)
    assert mt.last_backend() == "cuda"

    config = ma_core.AttentionConfig(ma_core.AttentionPattern.SLIDING_WINDOW)
    config.window_size, config.use_causal_mask = 9, True
    layer, (q, k, v, grad) = ma_core.create_attention(config), map(mt.pytorch_to_ma_core, tensors)
    results = map(mt.ma_core_to_pytorch, (layer.forward(q, k, v), *layer.backward(grad, q, k, v)))
    assert_same(dict(zip(expected, results, strict=True)), expected, exact=False)
