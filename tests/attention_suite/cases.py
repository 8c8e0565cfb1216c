"""The one table of attention cases, and seeded random ones beside it."""

import random
from dataclasses import dataclass, field, replace

import torch

import ma_transformer as mt
from attention_suite.tools import LAYOUTS

MEAN_GAP = 1_000_000  # nanoseconds between ticks
CAUSAL = mt.Causal()


@dataclass(frozen=True)
class Case:
    name: str = field(compare=False)
    pattern: mt.Pattern
    keys: int = 200
    queries: int | None = None  # as many as keys
    batch: int = 2
    heads: int = 2
    kv_heads: int | None = None  # as many as heads
    dim: int = 16
    value_dim: int | None = None  # dim
    times: str | None = None  # "shared" by the batch, or one row for "each" item
    segments: str | None = None  # likewise
    segment_length: int = 60  # on average
    slopes: bool = False
    decay: bool = False
    scale: float | None = None
    key_mask: str | None = None  # "left" or "right" padding, "holes", or holes that are "shared"
    query_times: str | None = None  # like times
    dropout: float = 0.0
    softcap: float | None = None
    return_lse: bool = False
    layouts: tuple[str, ...] = ("contiguous",) * 4  # of q, k, v and the upstream gradient
    seed: int = 0

    def __str__(self):
        return self.name

    def tensors(self):
        """q, k, v and the upstream gradient in float32, and the keyword arguments; all on the CPU."""
        rng = torch.Generator().manual_seed(self.seed)
        queries = self.keys if self.queries is None else self.queries
        kv_heads, value_dim = self.kv_heads or self.heads, self.value_dim or self.dim
        shapes = [
            (queries, self.heads, self.dim),
            (self.keys, kv_heads, self.dim),
            (self.keys, kv_heads, value_dim),
            (queries, self.heads, value_dim),
        ]
        tensors = [torch.randn(self.batch, *shape, generator=rng) for shape in shapes]

        def per_key(sharing):
            return torch.rand((self.keys,) if sharing == "shared" else (self.batch, self.keys), generator=rng)

        options = {} if self.scale is None else {"scale": self.scale}
        if self.segments:
            runs = (per_key(self.segments) < 1 / self.segment_length).cumsum(-1)
            options["segments"] = runs % 3 * 5  # ids skip numbers, and come back
        if self.times:
            gaps = (per_key(self.times) ** 7 * 8 * MEAN_GAP).long() // 1000 * 1000  # bursts, with ties
            options["times"] = 1_700_000_000 * 10**9 + gaps.cumsum(-1)
            if (
                self.segments in ("shared", self.times) and not self.query_times
            ):  # the clock starts again in each segment
                options["times"] -= runs * 10**12
        if self.slopes:
            options["slopes"] = 0.1 * torch.rand(self.heads, generator=rng) - 0.01
        if self.decay:
            options["decay"] = 50 * torch.rand(self.heads, generator=rng) - 5
        if self.key_mask in ("left", "right"):
            shown = torch.arange(self.keys) >= torch.randint(self.keys, (self.batch, 1), generator=rng)
            options["key_mask"] = shown if self.key_mask == "left" else shown.flip(1)
        elif self.key_mask:
            options["key_mask"] = per_key(self.key_mask) < 0.7
        if self.query_times:  # some are tied with keys, and some come before the first or after the last
            shape = (queries,) if self.query_times == "shared" else (self.batch, queries)
            near = options["times"].flatten()[torch.randint(self.keys, shape, generator=rng)]
            steps = torch.tensor([0, 0, -1, 1, 2 * MEAN_GAP, -9 * MEAN_GAP])
            options["query_times"] = (near + steps[torch.randint(6, shape, generator=rng)]).sort().values
        options |= {name: x for name in ("dropout", "softcap", "return_lse") if (x := getattr(self, name))}
        return tensors, options


def random_layout(block, keys, density=0.3, seed=0):
    blocks = -(-keys // block)
    return mt.BlockSparse(
        block, torch.rand(blocks, blocks, generator=torch.Generator().manual_seed(seed)) < density
    )


def patterns(keys, unit):
    """Every kind of pattern and some unions, with sizes that are multiples of `unit`."""
    window, timed = mt.Window(4 * unit - 1), mt.TimeWindow(3 * unit * MEAN_GAP)
    return {
        "dense": mt.Dense(),
        "causal": CAUSAL,
        "window": window,
        "two_sided": mt.Window(2 * unit + 1, unit + 2),
        "dilated": mt.Dilated(2 * unit, 3),
        "timed": timed,
        "near_blocks": mt.BlockSparse(2 * unit + 3),
        "layout": random_layout(2 * unit, keys),
        "layout_causal": random_layout(unit + 1, keys) & CAUSAL,
        "global": mt.Global(3),
        "longformer": mt.Longformer(unit, 2),
        "longformer_causal": mt.Longformer(unit, 2) & CAUSAL,
        "bigbird": mt.BigBird(unit, 2, 2, 2 * unit, seed=5),
        "bigbird_causal": mt.BigBird(unit, 2, 2, unit, seed=5) & CAUSAL,
        "financial": mt.Financial(2 * unit, 5 * unit, 3, 3),
        "two_strides": mt.Window(unit) | mt.Dilated(unit, 4) | mt.Dilated(unit, 6),
        "timed_union": timed | mt.Window(unit) | mt.Dilated(unit, 7) | (mt.Global(1) & CAUSAL),
    }


def table(keys, unit):
    """Each pattern bare and with every option, then the shapes."""
    cases, named = [], patterns(keys, unit)
    for name, pattern in named.items():
        cases.append(Case(name, pattern, keys, times="shared" if pattern.needs_times else None))
        options = {
            "times": "each",
            "segments": "each",
            "slopes": True,
            "decay": True,
            "segment_length": keys // 3,
        }
        cases.append(Case(f"{name}-options", pattern, keys, queries=keys - 23, kv_heads=1, **options))
        options |= {
            "key_mask": "holes",
            "query_times": "each",
            "dropout": 0.2,
            "softcap": 2.0,
            "return_lse": True,
        }
        queries = keys + 31 if len(cases) % 2 else keys // 3
        cases.append(Case(f"{name}-all", pattern, keys, queries=queries, kv_heads=1, **options))
    window, few = named["window"], {"keys": 4 * keys, "heads": 6, "kv_heads": 2, "return_lse": True}
    biased = {"times": "each", "segments": "each", "slopes": True, "decay": True, "segment_length": keys}
    return [
        *cases,
        Case("padded_left", CAUSAL, keys, key_mask="left"),
        Case("padded_right", named["two_strides"], keys, key_mask="right"),
        Case("shared_holes", window, keys // 2, queries=keys, key_mask="shared"),
        Case("two_clocks", window, keys, queries=2 * keys, times="shared", query_times="each"),
        Case("two_clocks_timed", named["timed"], keys, times="each", query_times="shared", slopes=True),
        Case("dropout", named["two_strides"], keys, dropout=0.3),
        Case("softcap", window, keys, softcap=1.5),
        Case("wide_softcap", window, keys, softcap=1000.0),
        Case("lse", window, keys, return_lse=True),
        Case("decoding", CAUSAL, queries=1, **few),
        Case("decoding_padded", CAUSAL, queries=1, dim=64, key_mask="left", softcap=3.0, **few),
        Case("decoding_union", named["longformer"], queries=1, dim=20, **few),
        Case("decoding_window", window, queries=1, key_mask="holes", **biased, **few),
        Case("decoding_timed", named["timed"], queries=2, **biased, **few),
        Case("few_queries", CAUSAL, queries=4, dim=128, slopes=True, **few),
        Case("few_queries_two_clocks", CAUSAL, queries=3, query_times="each", **biased, **few),
        Case("few_queries_dropout", mt.Dense(), queries=20, dropout=0.1, **few),
        Case("slopes", window, keys, slopes=True),
        Case("decay", window, keys, times="shared", decay=True),
        Case("shared_segments", named["timed"], keys, times="each", segments="shared"),
        Case("tiny_segments", named["longformer"], keys, segments="each", segment_length=2),
        Case("one_query", CAUSAL, keys, queries=1, heads=4, kv_heads=2),
        Case("more_queries", named["two_sided"], keys // 2, queries=keys, slopes=True),
        Case("more_queries_bigbird", named["bigbird"], keys // 2, queries=keys),
        Case("groups_of_three", window, keys, batch=1, heads=6, kv_heads=2, slopes=True),
        Case("narrow_values", window, keys, batch=1, dim=40, value_dim=8),
        Case("wide_values", window, keys, batch=1, dim=8, value_dim=72),
        Case("scale", window, keys, scale=0.4),
        Case("negative_scale", window, keys, scale=-0.25),
        Case("zero_scale", window, keys, scale=0.0, slopes=True),
        Case("strided", window, keys, layouts=("heads_first", "packed", "every_other", "dim_first")),
        *(
            Case(f"dim_{dim}", window, keys // 2 + 1, batch=1, dim=dim, slopes=dim % 3 == 0)
            for dim in (1, 3, 20, 32, 48, 64, 100, 128, 192, 255, 256)
        ),
    ]


def random_pattern(rng, keys):
    def size(least=0):
        return max(least, rng.choice([0, 1, 2, 3, 7, 15, 16, 17, 31, 33, 64, rng.randint(0, keys + 2)]))

    def one():
        pattern = rng.choice(
            [
                lambda: rng.choice([mt.Dense(), CAUSAL]),
                lambda: mt.Window(size(), rng.choice([0, size()])),
                lambda: mt.Dilated(size(), rng.choice([2, 3, 4, size(1)])),
                lambda: mt.TimeWindow(size() * MEAN_GAP),
                lambda: mt.BlockSparse(size(1)),
                lambda: random_layout(size(1 + keys // 64), keys, rng.random(), rng.randrange(99)),
                lambda: mt.Global(size()),
                lambda: mt.Longformer(size(), rng.randint(0, 3)),
                lambda: mt.BigBird(
                    size(), rng.randint(0, 3), rng.randint(0, 4), size(1), rng.randrange(2**63)
                ),
                lambda: mt.Financial(size(1), size(1), rng.randint(0, 9), rng.randint(0, 4)),
            ]
        )()
        return pattern & CAUSAL if rng.random() < 0.2 else pattern

    pattern = one()
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        pattern |= one()
    return pattern & CAUSAL if rng.random() < 0.2 else pattern


def random_case(seed, longest, dims):
    rng = random.Random(seed)
    keys = rng.choice([rng.randint(1, 20), rng.randint(1, longest // 2), rng.randint(longest // 2, longest)])
    pattern, decay = random_pattern(rng, keys), rng.random() < 0.3
    times = rng.choice(["shared", "each"]) if decay or pattern.needs_times else None
    segments = rng.choice([None, None, "shared", "each"])
    kv_heads, dim = rng.randint(1, 2), rng.choice(dims)
    case = Case(
        f"seed_{seed}",
        pattern,
        keys,
        queries=rng.choice([keys, keys, rng.randint(1, keys if times or segments else keys + 70)]),
        batch=rng.randint(1, 2),
        heads=kv_heads * rng.choice([1, 1, 2, 3]),
        kv_heads=kv_heads,
        dim=dim,
        value_dim=rng.choice([dim, dim, rng.choice(dims)]),
        times=times,
        segments=segments,
        segment_length=rng.choice([3, 20, 1 + keys // 2]),
        slopes=rng.random() < 0.3,
        decay=decay,
        scale=rng.choice([None, None, 0.125]),
        layouts=tuple(rng.choice(["contiguous", rng.choice(LAYOUTS)]) for _ in range(4)),
        seed=seed,
    )
    if rng.random() < 0.4:
        return case
    query_times = rng.choice([None, "shared", "each"])
    return replace(
        case,
        queries=rng.choice([case.queries, rng.randint(1, keys + 70 if query_times else min(keys, 4))]),
        times=times or query_times,
        query_times=query_times,
        key_mask=rng.choice([None, None, "left", "right", "holes", "shared"]),
        dropout=rng.choice([0.0, 0.0, 0.25]),
        softcap=rng.choice([None, None, 3.0]),
        return_lse=rng.random() < 0.5,
    )
