import os
import random

import onnx
import onnx_ir as ir
import pytest

import passwright
from random_graphs import RandomGraph, SelectedGraph, TransposedGraph
from shape_check import check_facts
from standard.random_rewrites import RewriteGraph
from support import assert_same, session

EXAMPLES = int(os.environ.get("PASSWRIGHT_EXAMPLES", "300"))
SHARDS = 4
# How many graphs of each kind are checked. The first kind has the most motifs.
COUNTS = {
    RandomGraph: EXAMPLES,
    RewriteGraph: EXAMPLES // 2,
    TransposedGraph: EXAMPLES // 2,
    SelectedGraph: EXAMPLES // 3,
}
# What each special kind is there to exercise.
AIMS = {
    RewriteGraph: {
        "eliminate_nop_with_unit.zero_state",
        "eliminate_reshape_around_gemm.batched",
        "eliminate_sequences.split",
        "fuse_affine_into_normalization.by_channel",
        "fuse_affine_into_normalization.by_element",
        "fuse_concat_into_reshape.resize",
        "fuse_consecutive_clips.merge",
        "fuse_consecutive_slices.kept_axis",
        "fuse_depth_to_space.depth_to_space",
        "fuse_depth_to_space.space_to_depth",
        "fuse_mul_into_conv.matmul",
        "fuse_pad_into_conv.zeros",
        "simplify_arithmetic.mean",
        "simplify_arithmetic.of_fill",
        "simplify_arithmetic.scale_shift_scale",
        "simplify_arithmetic.shift_scale_shift",
    },
    TransposedGraph: {"move_transposes"},
    SelectedGraph: {"move_slices"},
}


def check_graph(seed, kind):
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


def rules_that_fire(seed, kind):
    """The names of passes, and of their rules as `pass.rule`."""
    graph = kind(random.Random(seed))
    if not graph.outputs:
        return set()
    report = passwright.build_pipeline().run(ir.from_proto(graph.model()))
    passes = [each for each in report.passes if each["changes"]]
    rules = {f"{p['name']}.{r['name']}" for p in passes for r in p["rules"] if r["changes"]}
    return rules | {each["name"] for each in passes}


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("kind", COUNTS)
def test_random_graphs_keep_their_meaning_and_their_facts_hold(kind, shard):
    seeds, compared = range(shard, COUNTS[kind], SHARDS), 0
    for seed in seeds:
        try:
            compared += check_graph(seed, kind) > 0
        except Exception as error:
            error.add_note(f"in {kind.__name__}(random.Random({seed}))")
            raise
    assert compared >= 0.7 * len(seeds)


@pytest.mark.slow
@pytest.mark.parametrize("kind", AIMS)
def test_the_rules_fire_on_the_graphs_that_are_checked(kind):
    unseen = set(AIMS[kind])
    for seed in range(COUNTS[kind]):
        unseen -= rules_that_fire(seed, kind)
        if not unseen:
            break
    assert not unseen


@pytest.mark.parametrize("kind", COUNTS)
def test_a_few_random_graphs_for_the_quick_loop(kind):
    assert sum(check_graph(seed, kind) > 0 for seed in range(8)) >= 5
