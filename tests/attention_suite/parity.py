"""Holds a back end's output and gradients to the float64 reference."""

import functools

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad, scaled_dot_product_attention

import ma_transformer as mt
from attention_suite.tools import guarded_allocations, laid_out, same_dropout, with_gradients
from ma_transformer.attn.arguments import Inputs, Positions

TOLERANCE = {torch.float64: 1e-11, torch.float32: 3e-5}  # of the largest expected value


def on_device(case, dtype, device):
    tensors, options = case.tensors()
    options = {name: x.to(device) if torch.is_tensor(x) else x for name, x in options.items()}
    return [x.to(dtype).to(device) for x in tensors], options


def rms(x):
    return x.double().square().mean().sqrt().item()


def dense_bias(pattern, q, k, options):
    """What is added to each score, as [batch or 1, heads or 1, queries, keys], and the distances."""
    tensors = {name: options[name] for name in Inputs._fields if name in options}
    positions = Positions(pattern, Inputs(q, k, k, **tensors))
    i, j = (torch.arange(x.shape[1], device=q.device) for x in (q, k))
    penalty = positions.penalty(i, j, options.get("slopes"), options.get("decay"))
    bias = torch.where(positions.visible(i, j)[:, None], 0.0 if penalty is None else -penalty, -torch.inf)
    distances = {"dslopes": positions.ticks_apart, "ddecay": positions.seconds_apart}
    return bias, {
        name: apart(i, j, bias.dtype)[:, None] for name, apart in distances.items() if name[1:] in options
    }


def fused_sdpa(q, k, v, bias, scale):
    """PyTorch's fused kernel on the same problem, padded with zeros to the shapes that it takes."""
    heads, value_dim, width = q.shape[2], v.shape[3], -(-max(q.shape[3], v.shape[3]) // 8) * 8
    scale = q.shape[3] ** -0.5 if scale is None else scale
    if scale <= 0:
        q, scale = (-q, -scale) if scale else (q * 0, 1.0)
    q, k, v = (
        pad(x, (0, width - x.shape[3])).repeat_interleave(heads // x.shape[2], dim=2).transpose(1, 2)
        for x in (q, k, v)
    )
    peak = bias.amax(dim=-1, keepdim=True)
    mask = torch.where(peak.isfinite(), bias - peak, 0).to(q.dtype).expand(*q.shape[:3], -1).contiguous()
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        out = scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=scale)
    return (out * peak.isfinite()).transpose(1, 2)[..., :value_dim]


@functools.lru_cache(maxsize=4)
def oracle(case, dtype, device):
    """The float64 results for inputs rounded to `dtype`, SDPA's errors, and the sizes of the rates' sums."""
    (q, k, v, grad), options = on_device(case, dtype, device)
    # Always on the CPU: its many small steps would crawl under a GPU's sanitizer.
    tensors, exact = on_device(case, dtype, "cpu")
    exact |= {name: exact[name].double() for name in ("slopes", "decay") if name in exact}
    *doubles, upstream = (x.double() for x in tensors)
    with same_dropout():
        expected = with_gradients(mt.reference_attention, *doubles, case.pattern, grad=upstream, **exact)
    expected = {name: x.to(device) for name, x in expected.items()}
    bias, distances = dense_bias(case.pattern, q, k, options)
    # A rate's gradient is a sum of terms of either sign, one for each row and channel, each about as large as
    # the row's distance from its keys. Its rounding error follows those terms, not their sum.
    weights, terms = bias.softmax(dim=-1).nan_to_num(), grad[:, :, 0].numel()
    sizes = {name: terms**0.5 * rms((weights * apart).sum(dim=-1)) for name, apart in distances.items()}
    if (
        dtype.itemsize > 2
        or min(q.shape[1], k.shape[1]) < 8
        or case.dropout
        or case.softcap
        or case.return_lse
    ):
        return expected, {}, sizes
    theirs = with_gradients(fused_sdpa, q, k, v, bias, options.get("scale"), grad=grad)
    return expected, {name: rms(x - expected[name]) for name, x in theirs.items()}, sizes


def check_parity(backend, case, dtype):
    backend.require(dtype)
    rounded_to = torch.float32 if dtype == torch.float64 else dtype
    expected, sdpa_errors, sizes = oracle(case, rounded_to, backend.device)
    tensors, options = on_device(case, dtype, backend.device)
    if dtype == torch.float64:
        options |= {name: options[name].double() for name in ("slopes", "decay") if name in options}
    q, k, v, grad = (laid_out(x, layout) for x, layout in zip(tensors, case.layouts, strict=True))
    with guarded_allocations(), same_dropout():
        actual = with_gradients(backend, q, k, v, case.pattern, grad=grad, **options)
        inferred = backend(q, k, v, case.pattern, **options)
    if case.return_lse:
        inferred, empty = inferred[0], expected["lse"] == -torch.inf
        assert torch.equal(actual["lse"] == -torch.inf, empty)
        actual, expected = (x | {"lse": x["lse"].masked_fill(empty, 0)} for x in (actual, expected))

    faults = [] if torch.equal(inferred, actual["out"]) else ["out differs when no gradient is needed"]
    for name, x in actual.items():
        wanted = expected[name]
        narrow = name not in sizes and name != "lse"
        assert x.shape == wanted.shape, name
        assert x.dtype == (dtype if narrow else torch.promote_types(dtype, torch.float32)), name
        errors = (x - wanted).abs()
        worst, size = errors.max().item(), max(wanted.abs().max().item(), sizes.get(name, 1.0))
        limit = size * TOLERANCE.get(dtype, 4 * torch.finfo(dtype).eps)
        if not worst <= limit:
            where = [int(n) for n in torch.unravel_index(errors.nan_to_num(torch.inf).argmax(), x.shape)]
            wrong = int((~(errors <= limit)).sum())
            faults.append(
                f"{name}: error {worst:.3g} > {limit:.3g} at {where}; {wrong} of {x.numel()} are wrong"
            )
        # The ratio of two errors means little where only a few values were rounded.
        if name in sdpa_errors and x.count_nonzero() > 200 and rms(errors) > 2 * sdpa_errors[name] + 1e-6:
            faults.append(f"{name}: rms error {rms(errors):.3g} is over twice SDPA's {sdpa_errors[name]:.3g}")
    assert not faults, "\n".join([*faults, f"on {backend} in {dtype}: {case!r}"])


def check_no_look_ahead(backend, case, dtype):
    """Changes everything about the ticks from some point on, and requires the same bits before it."""
    (q, k, v, _), options = on_device(case, dtype, backend.device)
    options.pop("return_lse", None)
    with same_dropout():
        before = backend(q, k, v, case.pattern, **options)
    for kept in (case.keys // 5, case.keys // 2 + 1, case.keys - 1):
        rows = max(0, kept - (case.keys - q.shape[1]))
        if case.query_times:
            now = options["times"][..., kept, None]
            rows = int((options["query_times"] < now).sum(dim=-1).min())
        changed, other = [x.clone() for x in (q, k, v)], dict(options)
        for x, start in zip(changed, (rows, kept, kept), strict=True):
            x[:, start:] = 30 * x[:, start:].flip(0, 3) + 1
        if "times" in options:  # every later tick is tied with the last one kept
            other["times"] = options["times"].clone()
            other["times"][..., kept:] = options["times"][..., kept - (not case.query_times), None]
        if case.query_times:
            other["query_times"] = options["query_times"] + 10**7 * (
                torch.arange(q.shape[1], device=q.device) >= rows
            )
        if "key_mask" in options:
            other["key_mask"] = options["key_mask"] | (torch.arange(case.keys, device=q.device) >= kept)
        if "segments" in options:
            other["segments"] = options["segments"].clone()
            other["segments"][..., kept:] = 100 + torch.arange(case.keys - kept, device=q.device) // 7
        with same_dropout():
            after = backend(*changed, case.pattern, **other)
        assert torch.equal(after[:, :rows], before[:, :rows]), f"ticks from {kept} on leak: {case!r}"
        assert rows == q.shape[1] or not before[:, rows:].any() or not torch.equal(after, before)
