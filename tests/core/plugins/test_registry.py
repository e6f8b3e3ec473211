from typing import Annotated, Literal

import onnx_ir as ir
import onnx_ir.passes.common
import pytest

import passwright
from passwright import Pass, PassRegistry, UsageError
from support import model, operators


class Reader:
    pass


class Tile(Pass, name="acme.tile"):
    """Split convolutions."""

    sram_kb: Annotated[int, "On-chip memory"]
    axis: Literal["h", "w"] = "h"
    sizes: list[int] = [1]
    reader: Reader | None = None

    def run(self, model, context):
        context.graph_attrs["seen"] = self.sram_kb, self.axis
        return 0


@pytest.fixture
def registry():
    registry = PassRegistry()
    registry.add(Tile)
    return registry


@pytest.fixture
def small():
    return model("g (float[2] x) => (float[2] y) { dead = Neg(x)  y = Relu(x) }")


def test_each_look_up_is_fresh_and_knows_its_name(registry):
    first, second = registry.get("acme.tile"), registry.get("acme.tile")
    first.sizes.append(2)
    assert (second.name, second.sizes) == ("acme.tile", [1])
    assert isinstance(first, Tile) and isinstance(first, ir.passes.PassBase)
    assert "acme.tile" in registry and "tile" not in registry


def test_a_callers_object_is_held_by_reference(registry):
    reader, sizes = Reader(), [3]
    made = registry.get("acme.tile", reader=reader, sizes=sizes)
    assert made.reader is reader and made.sizes is sizes


def test_reading_setting_and_erasing(registry):
    made = registry.get("acme.tile")
    assert not made.has_attr("sram_kb") and made.has_attr("axis")
    made.set_attr("sram_kb", 4)
    with pytest.raises(UsageError, match="already set"):
        made.sram_kb = 5
    made.erase_attr("sram_kb")
    made.sram_kb, made.axis, made.axis = 5, "w", "w"
    assert (made.get_attr("sram_kb"), made.axis) == (5, "w")
    made.erase_attr("axis")
    assert made.axis == "h"


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({}, r"'acme.tile' needs the attribute 'sram_kb' \(int\)"),
        ({"sram_kb": "4"}, "'acme.tile': attribute 'sram_kb' must be int, got str"),
        ({"sram_kb": True}, "must be int, got bool"),
        ({"sram_kb": 1, "axis": "c"}, r"must be 'h' \| 'w', got str 'c'"),
        ({"sram_kb": 1, "sizes": [1, "a"]}, r"must be list\[int\]"),
        ({"sram_kb": 1, "reader": 3}, r"must be Reader \| None, got int"),
        ({"sram": 1}, "has no attribute 'sram'; did you mean 'sram_kb'"),
    ],
)
def test_bad_attributes_are_refused_before_anything_runs(registry, small, attrs, message):
    with pytest.raises(UsageError, match=message):
        passwright.Pipeline(["eliminate_deadend", registry.get("acme.tile", **attrs)]).run(small)
    assert operators(small) == ["Neg", "Relu"]


def test_unknown_and_duplicate_names(registry):
    with pytest.raises(UsageError, match=r"did you mean 'acme\.tile'"):
        registry.get("acme.tiles")
    with pytest.raises(UsageError, match="no installed pack has the prefix 'ort'"):
        registry.get("ort.fuse")

    def other(model):
        pass

    with pytest.raises(UsageError, match=r"registered twice.*Tile.*other"):
        registry.add(other, name="acme.tile")


def test_reserved_names_are_refused():
    class Clash(Pass, name="clash"):
        requires: int = 1

        def run(self, model, context):
            return 0

    with pytest.raises(UsageError, match="cannot be called 'requires'"):
        PassRegistry().add(Clash)


def test_a_creator_with_chained_declarations(registry, small):
    def make(bits, symmetric):
        return Tile(sram_kb=bits, axis="w" if symmetric else "h")

    registry.add(make, name="q").require_attr("bits", int).default_attr(
        "symmetric", True
    ).require_graph_attr("ranges", dict)
    made = registry.get("q")
    made.set_attr("bits", 8)
    with pytest.raises(ir.passes.PreconditionError, match="needs the graph attribute 'ranges'"):
        made(small)
    small.graph.meta["ranges"] = []
    with pytest.raises(UsageError, match="must be dict, got list"):
        made(small)
    small.graph.meta["ranges"] = {}
    made(small)
    assert small.graph.meta["seen"] == (8, "w")


def test_functions_by_decorator(registry, small):
    @registry.register
    def rename(model, suffix: str = "!"):
        model.graph.name += suffix

    @registry.register(name="count")
    def with_context(model, context):
        return len(list(context.nodes()))

    result = registry.get("rename", suffix="?")(small)
    assert (small.graph.name, result.modified, result.count) == ("g?", True, 0)
    assert registry.get("count")(small).count == 2


def test_an_instance_is_copied_at_each_look_up(registry):
    ready = Tile(sram_kb=3)
    registry.add(ready, name="ready")
    made = registry.get("ready")
    made.sizes.append(5)
    assert (made.name, made.sram_kb, ready.sizes, registry.get("ready").sizes) == (
        "ready",
        3,
        [1],
        [1],
    )


def test_lists_and_onnx_ir_passes(registry, small):
    registry.add(ir.passes.common.RemoveUnusedNodesPass, name="dce")
    registry.add(["dce", Tile(sram_kb=2)], name="both")
    assert registry.get("both")(small).modified
    assert (operators(small), small.graph.meta["seen"]) == (["Relu"], (2, "h"))


def test_applied_passes_and_graph_attributes_survive_a_clone_but_not_a_save(
    registry, small, tmp_path
):
    registry.add(lambda model: 0, name="later", needs=["acme.tile"])
    with pytest.raises(UsageError, match=r"needs 'acme\.tile' to have run"):
        registry.get("later")(small)
    registry.get("acme.tile", sram_kb=1)(small)
    twin = ir.passes.functionalize(registry.get("later"))(small).model
    assert passwright.applied_passes(twin) == ("acme.tile", "later")
    assert passwright.applied_passes(small) == ("acme.tile",)
    assert twin.graph.meta["seen"] == (1, "h")
    passwright.save(twin, tmp_path / "a.onnx")
    assert b"acme" not in (tmp_path / "a.onnx").read_bytes()
