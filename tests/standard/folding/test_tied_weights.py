import pytest

import passwright
from support import assert_same, normal, operators, proto, run

EMBEDDING = normal(300, 64)
IDS = {"ids": EMBEDDING[:2, :3].argsort()}


def decoder(head):
    return proto(
        """g (int64[B,T] ids) => (float[?,?,?] y)
        { e = Gather(embedding, ids)  h = Tanh(e)  y = MatMul(h, head) }""",
        embedding=EMBEDDING,
        head=head,
    )


def test_a_transposed_copy_of_an_embedding_is_stored_once():
    before = decoder(EMBEDDING.T)
    after = passwright.optimize(before)
    assert [tensor.name for tensor in after.graph.initializer] == ["embedding"]
    assert_same(run(before, **IDS), run(after, **IDS), tolerance=0)
    assert passwright.optimize(after) == after


@pytest.mark.parametrize("index", [(0, 0), (63, 299)])
def test_a_head_that_differs_in_one_element_stays(index):
    head = EMBEDDING.T.copy()
    head[index] += 1e-3
    assert "Transpose" not in operators(passwright.optimize(decoder(head)))


def test_a_copy_that_the_caller_has_folded_stays():
    tied = passwright.optimize(decoder(EMBEDDING.T))
    settings = {"fold_constants.should_fold": lambda node: True}
    assert "Transpose" not in operators(passwright.optimize(tied, settings=settings))


@pytest.mark.parametrize(
    "head", ["s = Mul(h, k)  y = MatMul(s, head)", "p = MatMul(h, head)  y = Mul(p, k)"]
)
def test_a_factor_beside_the_head_does_not_untie_it(head):
    before = proto(
        f"""g (int64[B,T] ids) => (float[?,?,?] y) <float k = {{0.3}}>
        {{ e = Gather(embedding, ids)  h = Tanh(e)  {head} }}""",
        embedding=EMBEDDING,
        head=EMBEDDING.T,
    )
    after = passwright.optimize(before)
    assert {tensor.name for tensor in after.graph.initializer} == {"embedding", "k"}
    assert_same(run(before, **IDS), run(after, **IDS))
