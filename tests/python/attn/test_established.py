"""The established interface: ma_core's own tensors, and the PyTorch modules."""

import copy
import gc
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from attention_suite.tools import assert_same, with_gradients

import ma_core
import ma_transformer as mt

SQUARE = (2, 6, 6, 4)  # as many heads as ticks, so that swapped axes would pass every check of shapes
KINDS = {
    "FULL": mt.Dense(),
    "CAUSAL": mt.Causal(),
    "SLIDING_WINDOW": mt.Window(64, 64),
    "DILATED": mt.Dilated(64, 1000),
    "BLOCK_SPARSE": mt.BlockSparse(64),
    "LONGFORMER": mt.Longformer(64),
    "FINANCIAL": mt.Financial(),
    "BIG_BIRD": mt.BigBird(64),
}


def randn(count, *shape):
    return torch.randn(count, *shape, generator=torch.Generator().manual_seed(0))


def test_ma_core_works_without_torch():
    code = """import sys; sys.modules["torch"] = None
import ma_core
x = ma_core.create_tensor([1, 3, 1, 2]); x.fill(2)
print(ma_core.compute_dense_attention(x, x, x).to_numpy().sum())"""
    environment = os.environ | {"PYTHONPATH": os.path.dirname(ma_core.__file__)}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip() == "12.0"


def test_tensor():
    tensor, values = ma_core.create_tensor([2, 3, 4, 5]), np.arange(120).reshape(5, 4, 3, 2).T
    shape = tensor.shape()
    assert (shape.batch_size, shape.sequence_length, shape.num_heads, shape.head_dim) == (2, 3, 4, 5)
    assert (shape.total_elements(), tensor.size(), tensor.nbytes(), tensor.empty()) == (120, 120, 480, False)
    shape.batch_size = 99
    assert tensor.shape() == ma_core.TensorShape(2, 3, 4, 5) and tensor.device() == ma_core.Device.CPU
    tensor.copy_from_numpy(values)
    snapshot = tensor.to_numpy()
    tensor.zero()
    assert np.array_equal(snapshot, values) and not tensor.to_numpy().any()
    assert ma_core.Tensor(ma_core.TensorShape(), ma_core.Device.CPU).to_numpy().shape == (0, 0, 0, 0)


def legacy_capsule(tensor):
    return torch.from_dlpack(tensor.__dlpack__())


@pytest.mark.parametrize("share", [np.asarray, np.from_dlpack, torch.from_dlpack, legacy_capsule])
def test_shared_memory_outlives_the_tensor(share):
    tensor = ma_core.create_tensor([1, 1000, 100, 3])
    shared = share(tensor)
    tensor.fill(3)
    shared[0, 1, 2, 0] = 4
    assert tensor.to_numpy()[0, 1, 2].tolist() == [4, 3, 3]
    del tensor
    gc.collect()
    assert shared.sum() == 900_001


def test_dlpack_copies_when_asked_to():
    tensor = ma_core.create_tensor([1, 2, 1, 1])
    copied = np.from_dlpack(tensor, copy=True)
    tensor.fill(1)
    assert not copied.any()
    with pytest.raises(BufferError):
        tensor.__dlpack__(dl_device=(2, 0))


def test_conversions_share_what_they_can_and_let_go_of_it():
    values = np.zeros(SQUARE, np.float32)
    alive, tensor = weakref.ref(values), mt.pytorch_to_ma_core(torch.from_numpy(values).requires_grad_())
    tensor.fill(5)
    assert (values == 5).all() and mt.ma_core_to_pytorch(
        tensor, "cpu", torch.float32
    ).data_ptr() == values.ctypes.data
    tensor.__dlpack__(), tensor.__dlpack__(max_version=(1, 0))  # never consumed
    del values
    assert alive() is not None
    del tensor
    assert alive() is None

    x = randn(*SQUARE)
    for other in (x.transpose(1, 2), x.double(), x.bfloat16(), torch.complex(x, x).conj().imag, x[:0]):
        assert torch.equal(mt.ma_core_to_pytorch(mt.pytorch_to_ma_core(other), dtype=other.dtype), other)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_each_default_config_is_its_pattern(kind, causal):
    config = ma_core.AttentionConfig(ma_core.AttentionPattern[kind])
    config.use_causal_mask = causal
    q, k, v, grad = randn(4, 1, 11_100 if kind in ("FINANCIAL", "DILATED") else 500, 1, 2)
    expected = with_gradients(
        mt.attention, q, k, v, KINDS[kind] & mt.Causal() if causal else KINDS[kind], grad=grad
    )
    q, k, v, grad = map(mt.pytorch_to_ma_core, (q, k, v, grad))
    results = [
        ma_core.compute_attention(q, k, v, config),
        *ma_core.create_attention(config).backward(grad, q, k, v),
    ]
    assert_same(dict(zip(expected, map(mt.ma_core_to_pytorch, results), strict=True)), expected)


def test_sparse_tensor():
    pattern = ma_core.create_sliding_window_pattern(100, 7)
    assert (pattern.nnz(), pattern.empty()) == (mt.Window(7, 7).mask(100).sum(), False)
    assert (pattern.shape.sequence_length, pattern.device, pattern.rows[10]) == (
        100,
        ma_core.Device.CPU,
        (3, 18),
    )
    assert "1444" in ma_core.get_pattern_statistics(pattern)


@pytest.mark.parametrize(
    ("sparse", "causal", "pattern"),
    [
        (False, False, mt.Dense()),
        (False, True, mt.Causal()),
        (True, False, mt.Window(2, 2)),
        (True, True, mt.Window(2)),
    ],
)
def test_modules(sparse, causal, pattern):
    q, k, v = randn(3, *SQUARE)
    expected, options = (
        with_gradients(mt.reference_attention, q, k, v, pattern),
        {"window_size": 2, "use_causal_mask": causal},
    )
    for attend in (
        copy.deepcopy(mt.MACoreAttention(sparse, **options)),
        mt.MACoreAttention(sparse, fallback_training=False, **options).eval(),
        mt.create_attention_layer("sparse" if sparse else "dense", **options),
        lambda *tensors: mt.MACoreAttentionFunction.apply(*tensors, sparse, **options),
    ):
        assert_same(with_gradients(attend, q, k, v), expected, exact=False)
        assert mt.last_backend() == "cpu"
    assert mt.create_attention_layer("auto").sparse


@pytest.mark.heavy
def test_modules_compile():
    layer, (q, k, v) = mt.MACoreAttention(True, 2, True), randn(3, *SQUARE)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_same(with_gradients(compiled, q, k, v), with_gradients(layer, q, k, v))


@pytest.mark.parametrize(("use_ma_core", "backend"), [(True, "cpu"), (False, "torch")])
def test_sparse_attention(use_ma_core, backend):
    layer, (q, k, v) = mt.SparseAttention(use_ma_core=use_ma_core), randn(3, 2, 10, 4)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, mt.Window(3, 3).mask(10))
    torch.testing.assert_close(layer(q, k, v), expected)
    assert torch.equal(layer(q), layer(q, q, q)) and mt.last_backend() == backend


X, T = torch.zeros(SQUARE), ma_core.create_tensor(SQUARE)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ma_core.create_tensor([2, 3, 4]), RuntimeError, "4 dimensions"),
        (lambda: ma_core.create_random_tensor([1] * 5), RuntimeError, "4 dimensions"),
        (lambda: ma_core.create_tensor([1, -2, 1, 1]), ValueError, "negative"),
        (lambda: ma_core.create_tensor([2**29, 2**29, 1, 1]), MemoryError, None),
        (lambda: ma_core.create_tensor(SQUARE, "mps"), RuntimeError, "does not serve"),
        (lambda: ma_core.create_tensor(SQUARE, ma_core.Device.ROCm), RuntimeError, "does not serve"),
        (lambda: ma_core.create_tensor(SQUARE, "tpu"), ValueError, "device must be"),
        (lambda: T.copy_from_numpy(np.zeros((2, 6, 4, 6))), ValueError, r"must have shape \[2, 6, 6, 4\]"),
        (lambda: ma_core.compute_sparse_attention(T, T, T, 0), ValueError, "window_size"),
        (lambda: ma_core.compute_sparse_attention(T, T, T, 1.5), TypeError, "window_size"),
        (
            lambda: ma_core.compute_dense_attention(T, T, ma_core.create_tensor([2, 5, 6, 4])),
            ValueError,
            "shape",
        ),
        (lambda: mt.MACoreAttention(window_size=1.5), TypeError, "window_size"),
        (lambda: mt.MACoreAttention(sparse=True, window_size=0), ValueError, "window_size"),
        (lambda: mt.SparseAttention("3"), TypeError, "window_size"),
        (lambda: mt.SparseAttention(-1), ValueError, "window_size"),
        (lambda: mt.SparseAttention()(X), ValueError, "query must have shape"),
        (lambda: mt.MACoreAttention()(X[0], X[0], X[0]), ValueError, "q must have shape"),
        (lambda: mt.MACoreAttention()(X, X[:, :3], X[:, :3]), ValueError, "k has shape"),
        (lambda: mt.create_attention_layer("banded"), ValueError, "attention_type"),
        (lambda: mt.pytorch_to_ma_core(X[0]), ValueError, "tensor must have shape"),
        (lambda: mt.ma_core_to_pytorch(X), TypeError, "ma_core.Tensor"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.skipif(mt.backends()["cuda"]["available"], reason="the engine can serve CUDA here")
def test_cuda_raises_where_it_cannot_run():
    with pytest.raises(RuntimeError, match=r"CUDA|cuda"):
        ma_core.create_tensor(SQUARE, "cuda")
