"""The attention suite on every instruction set of this processor, and on the "torch" back end."""

import multiprocessing

import pytest
import torch
from attention_suite import cases
from attention_suite.edge_cases import EdgeCases
from attention_suite.manners import Manners, every_option, more_options
from attention_suite.options import Options
from attention_suite.parity import check_no_look_ahead, check_parity
from attention_suite.tools import DTYPES, Backend, same_dropout, with_gradients

import ma_transformer as mt

ENGINES = [Backend("cpu", isa=isa) for isa in mt.backends()["cpu"]["isas"]]
BACKENDS = [*ENGINES, Backend("torch")]
TABLE = cases.table(keys=150, unit=8)


@pytest.fixture(params=BACKENDS, ids=str)
def backend(request):
    with request.param.active() as active:
        yield active


class TestEdgeCases(EdgeCases):
    pass


class TestOptions(Options):
    pass


class TestManners(Manners):
    @pytest.fixture(params=[ENGINES[0], Backend("torch")], ids=str)
    def backend(self, request):
        with request.param.active() as active:
            yield active


def on_every_backend(check, case, *dtypes):
    for dtype in dtypes:
        for backend in BACKENDS:
            with backend.active():
                check(backend, case, dtype)


@pytest.mark.parametrize("case", TABLE, ids=str)
def test_table(case):
    on_every_backend(check_parity, case, *DTYPES.values())


@pytest.mark.parametrize("seed", range(100))
def test_random_cases(seed):
    case = cases.random_case(seed, longest=280 if seed % 5 == 0 else 100, dims=(1, 2, 5, 8, 16, 17))
    on_every_backend(check_parity, case, torch.float32, torch.float64 if seed % 2 else torch.bfloat16)


@pytest.mark.parametrize("case", [case for case in cases.table(300, 16) if case.pattern.is_causal], ids=str)
def test_no_look_ahead(case):
    on_every_backend(check_no_look_ahead, case, torch.float32)


def test_the_look_ahead_check_catches_global_queries():
    with pytest.raises(AssertionError, match="leak"):
        check_no_look_ahead(BACKENDS[0], cases.Case("leaky", mt.Window(3) | mt.Global(1)), torch.float32)


@pytest.mark.parametrize("name", ["dense", "timed_union", "bigbird", "financial"])
def test_gradcheck(backend, name):
    options, pattern = every_option(backend, 18), cases.patterns(18, unit=1)[name]
    q, (k, v) = backend.randn(1, 15, 2, 3), backend.randn(2, 1, 18, 1, 3, seed=1)
    leaves = [x.double().requires_grad_() for x in (q, k, v, options.pop("slopes"), options.pop("decay"))]

    def attend(q, k, v, slopes, decay):
        return backend(q, k, v, pattern, slopes=slopes, decay=decay, **options)

    assert torch.autograd.gradcheck(attend, leaves, fast_mode=backend != ENGINES[0])


def test_gradcheck_with_every_option(backend):
    options = every_option(backend, 18) | more_options(backend, 21, 18)
    q, (k, v) = backend.randn(1, 21, 2, 3), backend.randn(2, 1, 18, 1, 3, seed=1)
    leaves = [x.double().requires_grad_() for x in (q, k, v, options.pop("slopes"), options.pop("decay"))]

    def attend(q, k, v, slopes, decay):
        out, lse = backend(q, k, v, mt.Window(6), slopes=slopes, decay=decay, **options)
        return out, lse.clamp(min=-1e3)

    with same_dropout():
        assert torch.autograd.gradcheck(attend, leaves, fast_mode=backend != ENGINES[0])


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_hang(backend):
    problem, threads = (*backend.randn(3, 2, 1000, 2, 16), mt.Window(100)), torch.get_num_threads()

    def child():
        if backend.name == "torch":  # PyTorch's own operations need this after a fork, as in its data loaders
            torch.set_num_threads(1)
        assert abs(backend(*problem).numpy() - expected).max() < 1e-6

    torch.set_num_threads(2)
    try:
        expected = with_gradients(backend, *problem)["out"].numpy()
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(30)
        process.kill()
    finally:
        torch.set_num_threads(threads)
    assert process.exitcode == 0


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_the_parity_check_catches_a_window_one_key_too_wide(dtype):
    class TooWide(Backend):
        def __call__(self, q, k, v, pattern):
            return super().__call__(q, k, v, mt.Window(pattern.before + 1))

    with pytest.raises(AssertionError, match="out: error"):
        check_parity(TooWide("cpu"), cases.Case("window", mt.Window(100)), dtype)
