"""The first promise: what is public stays, and grows only on purpose."""

import pytest
from promises.surface import CPP_HEADER, broken, declarations, recorded, surface

import ma_transformer as mt


def test_nothing_public_is_gone_or_changed():
    changes = "\n".join(broken(recorded(), list(surface())))
    assert not changes, f"These changes would break users' programs:\n{changes}"


def test_additions_are_recorded():
    added = "\n".join(sorted(set(surface()) - set(recorded())))
    assert not added, f"Make these private, or promise them with `make record-api`:\n{added}"


@pytest.mark.parametrize(
    ("now", "breaks"),
    [
        ("f(a, b=1, *, c=2)", False),
        ("f(a=0, b=1, d=0, *, e=0, c=2, **more)", False),
        ("f(a, b=1, c=2)", False),
        ("g(a, b=1, *, c=2)", True),
        ("f", True),
        ("f(a, b=1)", True),
        ("f(a, /, b=1, *, c=2)", True),
        ("f(z, b=1, *, c=2)", True),
        ("f(a, b=5, *, c=2)", True),
        ("f(a, b, *, c=2)", True),
        ("f(a, *, b=1, c=2)", True),
        ("f(a, d=0, b=1, *, c=2)", True),
        ("f(a, b=1, *, c=2, d)", True),
    ],
)
def test_what_breaks_a_call(now, breaks):
    assert any(broken(["f(a, b=1, *, c=2)"], [now])) == breaks


def test_the_guard_sees_a_name_a_method_and_a_parameter_go(monkeypatch):
    monkeypatch.setattr(mt, "__all__", [name for name in mt.__all__ if name != "resample"])
    monkeypatch.delattr(next(kind for kind in mt.Stream.__mro__ if "reset" in vars(kind)), "reset")
    monkeypatch.setattr(mt, "load", lambda path: None)
    changes = "\n".join(broken(recorded(), list(surface())))
    assert all(name in changes for name in ("mt.resample(", "mt.Stream.reset(", "now mt.load(path)"))


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("void reset();", "", True),
        ("void halt(int symbol);", "void halt(int symbol, bool halted);", True),
        ("  int64_t time_ns;\n", "  int session;\n  int64_t time_ns;\n", True),
        ("void reset();", "void reset();\n  void more();", False),
        ("  StreamOptions options_;\n", "", False),
    ],
)
def test_what_breaks_the_cpp_header(old, new, breaks):
    text = CPP_HEADER.read_text()
    assert (
        old in text
        and any(broken(*(list(declarations(each)) for each in (text, text.replace(old, new))))) == breaks
    )


def test_what_breaks_a_command():
    before = ["ma-transformer run", "ma-transformer run --seed = 0"]
    assert not any(
        broken(before, [*before, "ma-transformer run --new = 1", "ma-transformer go --to required"])
    )
    assert any(broken(before, before[:1]))
    assert any(broken(before, [before[0], "ma-transformer run --seed = 1"]))
    assert any(broken(before, [*before, "ma-transformer run --new required"]))
