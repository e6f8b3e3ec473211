"""The decompositions with the most cases, on seeded random ones."""

import itertools

import numpy as np
import pytest

from legalizing import check_avoiding
from support import normal


@pytest.mark.parametrize("seed", range(40))
def test_einsum_of_two_operands(seed):
    random = np.random.default_rng(seed)
    sizes = {"a": 2, "b": 3, "c": 4, "d": 5, "e": 1}
    left, right = ("".join(random.permutation([*sizes])[: random.integers(1, 5)]) for _ in "lr")
    labels = random.permutation(sorted({*left, *right}))
    output = "".join(labels[: random.integers(len(labels) + 1)])
    feed = {"p": normal(*map(sizes.get, left)), "q": normal(*map(sizes.get, right), seed=1)}
    nodes = f'y = Einsum<equation = "{left},{right}->{output}">(p, q)'
    check_avoiding(
        nodes, "Einsum", feed, dynamic=[[], [2], [2, 3]][seed % 3], opset=[12, 18][seed % 2]
    )


@pytest.mark.parametrize("seed", range(20))
def test_gather_at_constant_indices(seed):
    random = np.random.default_rng(seed)
    x, along = normal(4, 5, 6), int(random.integers(-3, 3))
    size = x.shape[along]
    indices = random.integers(-size, size, random.integers(1, 4, seed % 3))
    nodes = f"y = Gather<axis = {along}>(x, indices)"
    check_avoiding(
        nodes, "Gather", {"x": x}, [[], [4]][seed % 2], [9, 11, 13, 18][seed % 4], indices=indices
    )


@pytest.mark.parametrize("seed", range(20))
def test_scatter_on_a_grid(seed):
    random = np.random.default_rng(seed)
    x = normal(3, 4, 5)
    sizes = x.shape[: 1 + seed % 3]
    grid = [random.permutation(size)[: random.integers(1, size + 1)] for size in sizes]
    indices = np.array(list(itertools.product(*grid))).reshape(*map(len, grid), len(grid))
    indices -= np.array(sizes) * random.integers(2, size=indices.shape)
    updates = normal(*indices.shape[:-1], *x.shape[len(sizes) :], seed=1)
    reduction = ["", '<reduction = "mul">'][seed % 2]
    nodes = f"y = ScatterND{reduction}(x, indices, updates)"
    feed = {"x": x, "updates": updates}
    check_avoiding(nodes, "ScatterND,Gather", feed, opset=[11, 18][seed % 2], indices=indices)
