"""The grouping on random graphs, against a search of all ways to group them."""

import graphlib
import itertools
import random

import pytest

from passwright_standard.devices.grouping import fewest_groups


def random_graph(seed, size):
    rng = random.Random(seed)
    sources = {n: rng.sample(range(n), min(n, rng.randint(0, 2))) for n in range(size)}
    return sources, {node for node in sources if rng.random() < 0.6}


def is_acyclic(sources, groups):
    owner = {node: f"group {index}" for index, group in enumerate(groups) for node in group}
    sorter = graphlib.TopologicalSorter()
    for node, read in sources.items():
        user = owner.get(node, node)
        sorter.add(user, *{owner.get(source, source) for source in read} - {user})
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return False
    return True


@pytest.mark.parametrize("seed", range(40))
def test_no_grouping_without_cycles_has_fewer_groups(seed):
    sources, on_device = random_graph(seed, 10)
    groups = fewest_groups(sources, on_device, lambda group: True)
    assert sorted(itertools.chain(*groups)) == sorted(on_device)
    assert is_acyclic(sources, groups)
    for labels in itertools.product(range(len(groups) - 1), repeat=len(on_device)):
        fewer = [[n for n, own in zip(on_device, labels) if own == label] for label in set(labels)]
        assert not is_acyclic(sources, fewer)


@pytest.mark.parametrize("seed", range(20))
def test_only_groups_that_pay_are_kept(seed):
    sources, on_device = random_graph(seed, 60)
    groups = fewest_groups(sources, on_device, lambda group: len(group) >= 4)
    assert groups
    assert min(map(len, groups)) >= 4
    assert is_acyclic(sources, groups)


def test_a_free_node_waits_for_a_group_that_pays():
    sources = {"small": [], "free": [], "cpu": ["small"], "a": ["cpu"], "b": ["a", "free"]}
    groups = fewest_groups(sources, sources.keys() - {"cpu"}, lambda group: len(group) > 1)
    assert groups == [["free", "a", "b"]]


def test_each_node_is_weighed_at_most_twice():
    sources = {node: [node - 1] if node else [] for node in range(3000)}
    weighed = []
    fewest_groups(sources, {node for node in sources if node % 3}, weighed.extend)
    assert len(weighed) == 2 * 2000
