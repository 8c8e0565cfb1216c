import enum
import sys
from collections.abc import Sequence
from typing import Any, ClassVar, Never, TypedDict, type_check_only

import numpy as np
from numpy.typing import ArrayLike, NDArray

@type_check_only
class _Bound(type): ...  # pybind11's metaclass

@type_check_only
class _Enum(enum.Enum):  # type: ignore[misc]  # a base, so it has no members
    __pybind11_native_enum__: ClassVar[object]

@type_check_only
class _Made(metaclass=_Bound):  # comes only from a function
    def __init__(self, *args: Never, **kwargs: Never) -> None: ...

class Device(_Enum):
    CPU = 0
    MPS = 1
    CUDA = 2
    ROCm = 3

class TensorShape(metaclass=_Bound):
    batch_size: int
    sequence_length: int
    num_heads: int
    head_dim: int
    __hash__: ClassVar[None]  # type: ignore[assignment]
    def __init__(
        self, batch_size: int = 0, sequence_length: int = 0, num_heads: int = 0, head_dim: int = 0
    ) -> None: ...
    def total_elements(self) -> int: ...

class Tensor(metaclass=_Bound):
    def __init__(self, shape: TensorShape | Sequence[int], device: Device | str = "cpu") -> None: ...
    def shape(self) -> TensorShape: ...
    def device(self) -> Device: ...
    def size(self) -> int: ...
    def nbytes(self) -> int: ...
    def empty(self) -> bool: ...
    def zero(self) -> None: ...
    def fill(self, value: float) -> None: ...
    def copy_from_numpy(self, array: ArrayLike) -> None: ...
    def to_numpy(self) -> NDArray[np.float32]: ...
    if sys.version_info >= (3, 12):
        def __buffer__(self, flags: int, /) -> memoryview: ...
        def __release_buffer__(self, buffer: memoryview, /) -> None: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

def create_tensor(shape: TensorShape | Sequence[int], device: Device | str = "cpu") -> Tensor: ...
def create_random_tensor(
    shape: TensorShape | Sequence[int],
    mean: float = 0.0,
    std: float = 1.0,
    device: Device | str = "cpu",
    *,
    seed: int | None = None,
) -> Tensor: ...

class AttentionPattern(_Enum):
    FULL = 0
    CAUSAL = 1
    SLIDING_WINDOW = 2
    DILATED = 3
    BLOCK_SPARSE = 4
    LONGFORMER = 5
    FINANCIAL = 6
    BIG_BIRD = 7

class AttentionConfig(metaclass=_Bound):
    pattern: AttentionPattern
    window_size: int
    block_size: int
    num_global_tokens: int
    use_causal_mask: bool
    local_window_size: int
    dilation_stride: int
    dilation_cluster_size: int
    dilation_num_clusters: int
    def __init__(self, pattern: AttentionPattern = ...) -> None: ...

class AttentionBase(_Made):
    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor: ...
    def backward(
        self, grad_output: Tensor, query: Tensor, key: Tensor, value: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]: ...

def create_attention(config: AttentionConfig) -> AttentionBase: ...
def compute_attention(query: Tensor, key: Tensor, value: Tensor, config: AttentionConfig) -> Tensor: ...
def compute_dense_attention(
    query: Tensor, key: Tensor, value: Tensor, use_causal_mask: bool = False
) -> Tensor: ...
def compute_sparse_attention(query: Tensor, key: Tensor, value: Tensor, window_size: int = 64) -> Tensor: ...

class SparseTensor(_Made):
    @property
    def shape(self) -> TensorShape: ...
    @property
    def device(self) -> Device: ...
    @property
    def rows(self) -> list[tuple[int, int]]: ...
    def nnz(self) -> int: ...
    def empty(self) -> bool: ...

def create_sliding_window_pattern(seq_len: int, window_size: int) -> SparseTensor: ...
def get_pattern_statistics(pattern: SparseTensor) -> str: ...

# Private: the operators as ma_transformer calls them. Tensors are DLPack capsules, or None where optional.

@type_check_only
class _BuildInfo(TypedDict):
    isa: str
    isas: list[str]
    cuda: bool
    cuda_archs: str

def _build_info() -> _BuildInfo: ...
def _use_isa(name: str, /) -> None: ...
def _share_tensor(tensor: object, /) -> Tensor: ...

class _Pattern(_Made):
    @staticmethod
    def dense() -> _Pattern: ...
    @staticmethod
    def causal() -> _Pattern: ...
    @staticmethod
    def window(before: int, after: int, /) -> _Pattern: ...
    @staticmethod
    def dilated(before: int, stride: int, /) -> _Pattern: ...
    @staticmethod
    def time_window(span_ns: int, /) -> _Pattern: ...
    @staticmethod
    def global_(count: int, /) -> _Pattern: ...
    @staticmethod
    def clusters(stride: int, cluster: int, count: int, /) -> _Pattern: ...
    @staticmethod
    def near_blocks(block: int, /) -> _Pattern: ...
    @staticmethod
    def block_layout(block: int, blocks: int, layout: bytes, /) -> _Pattern: ...
    @staticmethod
    def random_blocks(block: int, count: int, seed: int, /) -> _Pattern: ...
    def __or__(self, other: _Pattern, /) -> _Pattern: ...
    def without_future(self) -> _Pattern: ...

# After the pattern: q, k, v, times, segments, slopes, decay, scale, out, lse, threads, stream, workspace.
def _attention_forward(pattern: _Pattern, /, *arguments: object) -> None: ...

# The same, with grad_out, dq, dk, dv, dslopes and ddecay after lse.
def _attention_backward(pattern: _Pattern, /, *arguments: object) -> None: ...

# As csrc/ops/plain_rows.hpp describes it. For each column: its words, its text, whether it has blanks, or
# None if it has odd numbers.
def _parse_plain_rows(block: bytes, separator: str, kinds: str, out: object) -> list[object] | None: ...

class _BookBuilder(metaclass=_Bound):
    def __init__(self, levels: int) -> None: ...
    # NumPy arrays, as csrc/ops/book.hpp describes them. Returns how many cancels named an unknown order.
    def apply(
        self,
        book: object,
        action: object,
        side: object,
        order: object,
        price: object,
        size: object,
        last: object,
        out: object,
    ) -> int: ...
