"""The checks that every attention back end must pass.

Each class takes a `backend` fixture. tests/python runs them on the CPU, and tests/gpu on CUDA.
"""

import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{name}" for name in ("edge_cases", "manners", "options", "parity", "tools"))
)
