"""Lists what is public, a line for each name, and compares two such listings.

Run as a script (`make record-api`), it records additions in public_api.txt. It refuses to record a change
that would break a caller, unless it is given --breaking.
"""

import ast
import enum
import functools
import inspect
import re
import sys
from pathlib import Path

import torch
import typer

import ma_core
import ma_transformer as mt
from ma_transformer import blocks, data, research
from ma_transformer.blocks.linoss.layers import BackboneOutput
from ma_transformer.blocks.linoss.modes import Modes
from ma_transformer.cli import app
from ma_transformer.data.quality import Inspection
from ma_transformer.features.inputs import Features
from ma_transformer.research.audit import Audit
from ma_transformer.series.classify import SeriesClassifier
from ma_transformer.trading.results import Backtest

LISTING = Path(__file__).with_name("public_api.txt")
CPP_HEADER = Path(__file__).parents[2] / "csrc" / "include" / "ma_stream.hpp"
HEADER = "# The public API. No line may go or change incompatibly. `make record-api` records additions.\n"
MODULES = {"mt": mt, "mt.blocks": blocks, "mt.data": data, "mt.research": research}
# Their members are public. Their constructors are not: they come from functions.
RESULTS = (
    mt.Forecaster,
    mt.Stream,
    mt.Feed,
    data.TickFolder,
    Features,
    Audit,
    Backtest,
    Inspection,
    SeriesClassifier,
    BackboneOutput,
    Modes,
)
OPERATORS = {f"__{name}__" for name in ("call", "len", "iter", "getitem", "or", "and", "dlpack")}
# These have no underscore only because other modules of the package, or PyTorch, use them.
INTERNAL = {
    mt.Pattern: {"key", "key_template", "pieces", "key_ranges", "check_length"},
    mt.Forecaster: {"network", "scales", "market", "target", "own", "attrs"},
    mt.Signal: {"parity"},
    Features: {
        "levels",
        "sizes",
        "trades",
        "own",
        "signals",
        "inputs",
        "unit_span",
        "clip",
        "sources",
        "from_dict",
    },
    blocks.HyperConnection: {  # declared by its private base; the weights are promised as stored keys
        *("dim", "streams", "backend", "constrained", "iters", "norm_eps", "hc_eps"),
        *("phi", "alpha", "bias"),
    },
    torch.nn.Module: {"extra_repr"},
}
# The keys of a layer's state_dict are in its users' own files.
LAYERS = {
    mt.MultiheadAttention: (4, 2, mt.Causal()),
    blocks.QuantizedLinear: (4, 4),
    blocks.MoEINT4: (2, 4, 4),
    blocks.DampedLinOSSLayer: (2, 4),
    blocks.DampedLinOSSBlock: (2, 4),
    blocks.DampedLinOSSBackbone: (1, 2, 2, 4),
    blocks.DampedLinOSSClassifier: (2, 1, 2, 2, 4),
    blocks.HyperConnection: (None, 4),
}


class Text(str):
    __repr__ = str.__str__


def signature(function):
    "The parameters and their defaults, without annotations or `self`."
    try:
        parameters = [
            each.replace(
                annotation=each.empty,
                default=Text(each.default.__name__) if inspect.isroutine(each.default) else each.default,
            )
            for each in inspect.signature(function).parameters.values()
        ]
        text = str(inspect.Signature(parameters)).replace("<factory>", "...")
    except ValueError:  # pybind11 writes the signature in the docstring
        line = re.sub(r"<([\w.]+): \d+>", r"\1", function.__doc__.splitlines()[0])
        arguments = ast.parse(f"def {line}: ...").body[0].args
        for each in ast.walk(arguments):
            each.annotation = None
        text = f"({ast.unparse(arguments)})"
    return re.sub(r"^\((self|ctx)(, /)?(, |(?=\)))", "(", text)


def members(name, kind, public):
    "What a class and its private bases define. A public base has lines of its own."
    bases = [base for base in kind.__mro__[1:] if base in public]
    owners = [each for each in kind.__mro__ if each.__module__.startswith("ma_") and each not in bases]
    names = {member for each in owners for member in (*vars(each), *inspect.get_annotations(each))}
    names = names.difference(*(hidden for owner, hidden in INTERNAL.items() if issubclass(kind, owner)))
    for member in sorted(names):
        if (member[0] == "_" and member not in OPERATORS) or any(hasattr(base, member) for base in bases):
            continue
        value = None if issubclass(kind, dict) else getattr(kind, member, None)  # a TypedDict has keys
        if isinstance(value, enum.Enum):
            yield f"{name}.{member} = {value.value}"
        elif kind is ma_core.AttentionConfig:
            yield f"{name}.{member} = {getattr(kind(), member)}"
        elif inspect.isroutine(value) and not isinstance(value, functools.cached_property):
            yield f"{name}.{member}{signature(value)}"
        else:
            yield f"{name}.{member}"
    if issubclass(kind, tuple):
        yield f"{name} unpacks as {', '.join(kind._fields)}"
    for base in (*bases, torch.nn.Module):
        if issubclass(kind, base):
            yield f"{name} is a {base.__name__}"
    if kind in LAYERS:
        yield from (f"{name} stores {key}" for key in kind(*LAYERS[kind]).state_dict())


def constructor(kind):
    if kind in (*RESULTS, mt.Pattern) or issubclass(kind, enum.Enum | dict | torch.autograd.Function):
        return ""
    if kind.__module__ == "ma_core":
        return signature(kind.__init__) if kind.__init__.__doc__.startswith("__init__(") else ""
    return signature(kind)


def command_line():
    group = typer.main.get_command(app)
    for name, command in {"": group, **group.commands}.items():
        yield (start := f"ma-transformer {name}".strip())
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            default = "required" if each.required else f"= {each.default!r}"
            if each in arguments:
                yield f"{start} argument {arguments.index(each) + 1} {each.name} {default}"
            else:
                yield from (f"{start} {flag} {default}" for flag in (*each.opts, *each.secondary_opts))


def columns():
    "The columns and keys by which callers pick from a result."
    ticks = mt.simulate_ticks(2000, levels=1)
    forecast = data.best_forecast(ticks, 10)
    backtest = mt.backtest(forecast["h10"], ticks, latency="1ms", fee_bps=0, threshold=0)
    results = {
        "mt.simulate_ticks": ticks,
        "mt.evaluate": mt.evaluate(forecast, ticks),
        "mt.weights_by_lag": mt.weights_by_lag(*torch.ones(2, 1, 2, 1, 4)),
        "mt.backends": [f"{name}.{key}" for name, facts in mt.backends().items() for key in facts],
        "Audit.table": mt.audit(lambda table: table[["bid_px_00"]], ticks).table,
        "Backtest.trades": backtest.trades,
        "Backtest.summary": backtest.summary(),
        "Inspection.symbols": mt.inspect_ticks(ticks).symbols,
    }
    yield from (f"{name} gives {key}" for name, result in results.items() for key in result)


def declarations(header):
    "What a C++ header declares in public. A struct's fields are numbered, since braces fill them in order."
    text = " ".join(re.sub(r"//.*|^#.*|^namespace.*|^}  .*", "", header, flags=re.M).split())
    scope = r"(?<!enum )(class|struct) (\w+) \{(.*?;) \};"
    for kind, name, body in re.findall(scope, text):
        members = body.removeprefix(" public:").partition(" private:")[0].split(";")[:-1]
        for place, member in enumerate(members, 1):
            yield f"C++ {name}{f' field {place}' * (kind == 'struct')}:{member}"
    yield from (f"C++ {each.strip()}" for each in re.sub(scope, "", text).split(";")[:-1])


def surface():
    named = {
        f"{at}.{name}": getattr(module, name) for at, module in MODULES.items() for name in module.__all__
    }
    named |= {f"ma_core.{name}": value for name, value in vars(ma_core).items() if name[0] != "_"}
    named = dict(sorted(named.items(), key=lambda item: item[0].lower().rsplit(".", 1)))
    named |= {kind.__name__: kind for kind in RESULTS if kind not in named.values()}
    for name, value in named.items():
        if inspect.isclass(value):
            yield name + constructor(value)
            yield from members(name, value, list(named.values()))
        else:
            yield name + (signature(value) if callable(value) else "")
    yield from columns()
    yield from command_line()
    yield from declarations(CPP_HEADER.read_text())


def parameters(text):
    "For each parameter, its position (None if it is keyword-only) and its default (None if it is required)."
    found = ast.parse(f"def f({text}: ...").body[0].args
    placed = [*found.posonlyargs, *found.args]
    defaults = [None] * (len(placed) - len(found.defaults)) + found.defaults + found.kw_defaults
    places = [*range(len(placed)), *[None] * len(found.kwonlyargs)]
    table = {
        each.arg: (place, default and ast.unparse(default))
        for each, place, default in zip([*placed, *found.kwonlyargs], places, defaults, strict=True)
    }
    return table | {star: (None, star) for star, each in (("*", found.vararg), ("**", found.kwarg)) if each}


def positional_only(text):
    return len(ast.parse(f"def f({text}: ...").body[0].args.posonlyargs)


def accepts_every_call(now, before):
    "Whether a call that was right for the parameters `before` means the same `now`."
    if positional_only(now) > positional_only(before):
        return False
    now, before = parameters(now), parameters(before)
    return all(
        name in now and place in (None, now[name][0]) and default in (None, now[name][1])
        for name, (place, default) in before.items()
    ) and all(default for name, (_, default) in now.items() if name not in before)


def broken(before, now):
    "The changes from one listing to another that would break a caller."
    calls = dict(line.split("(", 1) for line in now if re.match(r"[\w.]+\(", line))
    for line in (line for line in before if line not in now):
        name, _, text = line.partition("(")
        if name not in calls:
            yield f"gone or changed: {line}"
        elif text and not accepts_every_call(calls[name], text):
            yield f"was {line}\n    now {name}({calls[name]}"
    for line in now:
        command = " ".join(line.split()[:2])
        if line.endswith(" required") and line not in before and command in before:
            yield f"newly required: {line}"


def recorded():
    return LISTING.read_text().splitlines()[1:]


if __name__ == "__main__":
    lines = list(surface())
    if sys.argv[1:] != ["--breaking"] and (changes := list(broken(recorded(), lines))):
        sys.exit("\n".join(["These would break callers, so nothing was recorded:", *changes]))
    LISTING.write_text(HEADER + "\n".join(lines) + "\n")
