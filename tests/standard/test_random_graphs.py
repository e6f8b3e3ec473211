import os
import random

import onnx
import onnx_ir as ir
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import passwright
from random_graphs import RandomGraph
from shape_check import check_facts
from standard.random_rewrites import RewriteGraph
from support import assert_same, session

EXAMPLES = int(os.environ.get("PASSWRIGHT_EXAMPLES", "300"))


def check_graph(seed, kind=RandomGraph):
    """Returns the number of feeds that were compared."""
    graph = kind(random.Random(seed))
    if not graph.outputs:
        return 0
    before = graph.model()
    passwright.remove_unused_nodes(before)
    after = passwright.optimize(before)
    onnx.checker.check_model(after, full_check=True)
    assert list(after.graph.input) == list(before.graph.input)
    assert list(after.graph.output) == list(before.graph.output)
    assert after.ByteSize() <= before.ByteSize() + 4096
    assert passwright.optimize(after) == after
    old, new = session(before), session(after)
    accepted = []
    for feed in graph.feeds():
        try:
            expected = old.run(None, feed)
        except Exception:
            continue
        accepted.append(feed)
        assert_same(expected, new.run(None, feed), floor=1.0)
    check_facts(ir.from_proto(before), accepted)
    return len(accepted)


@settings(
    max_examples=EXAMPLES,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.integers(0, 10 * EXAMPLES))
def test_random_graphs_keep_their_meaning_and_their_facts_hold(seed):
    check_graph(seed)


def test_most_random_graphs_run():
    assert sum(check_graph(seed) > 0 for seed in range(40)) >= 30


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(4))
def test_random_graphs_of_rarer_rewrites_keep_their_meaning(shard):
    seeds = range(shard, EXAMPLES // 2, 4)
    assert sum(check_graph(seed, RewriteGraph) > 0 for seed in seeds) >= 0.7 * len(seeds)
