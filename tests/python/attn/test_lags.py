import pytest
import torch
from attention_suite import cases

import ma_transformer as mt


@pytest.mark.parametrize(
    "case", [c for c in cases.table(40, 2) if c.name.endswith(("options", "queries", "union-all"))], ids=str
)
def test_weights_are_those_of_the_reference(case):
    (q, k, _, _), options = case.tensors()
    options = {name: x for name, x in options.items() if name not in ("dropout", "return_lse")}
    identity = torch.eye(case.keys)[None, :, None].expand(*k.shape[:3], -1)
    expected = mt.reference_attention(q, k, identity, case.pattern, **options)[1]
    frame = mt.weights_by_lag(q, k, case.pattern, queries=range(-case.queries, 0), item=1, **options)
    query, head, key, lag, weight = (
        torch.tensor(frame[c].to_numpy()) for c in ("query", "head", "key", "lag", "weight")
    )
    torch.testing.assert_close(
        torch.zeros_like(expected).index_put((query, head, key), weight.float()), expected
    )
    position = query + case.keys - case.queries
    if case.query_times:
        position = (options["times"][1] <= options["query_times"][1, query, None]).sum(dim=1) - 1
    assert torch.equal(lag, position - key)
    if "times" in options:
        times = options["times"][1]
        now = options["query_times"][1, query] if case.query_times else times[position]
        assert frame["lag_ms"].tolist() == ((now - times[key]).double() / 1e6).tolist()


@pytest.mark.parametrize("wrong", [{"queries": [5]}, {"queries": [-6]}, {"queries": []}, {"item": 1}])
def test_a_query_that_does_not_exist_raises(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        mt.weights_by_lag(*torch.zeros(2, 1, 5, 1, 4), **wrong)
