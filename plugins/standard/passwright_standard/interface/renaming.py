"""Giving values other names."""

from collections.abc import Collection
from typing import Annotated

import onnx_ir as ir

from passwright import Context, Pass, UsageError, Value
from passwright_standard.interface.names import no_such_value, values_of


class RenameValues(
    Pass,
    name="rename_values",
    stage="prepare",
    after=["cut_graph", "keep_values", "freeze_initializers", "pin_shapes", "make_dynamic"],
    changes_interface=True,
):
    """Rename inputs, outputs and other values of the main graph, all at once."""

    names: Annotated[dict[str, str], "New names by old ones"]

    def run(self, model: ir.Model, context: Context) -> int:
        renamed = self._new_names(model, context)
        everywhere = [model.graph, *model.graph.subgraphs()]
        in_the_way = [
            value
            for graph in everywhere
            for name, value in values_of(graph).items()
            if name in renamed.values() and value not in renamed
        ]
        _check_movable(in_the_way, model.graph, context)
        # Two values may swap names, and a graph cannot hold two initializers of one name.
        for value in [*in_the_way, *renamed]:
            value.name = context.fresh_name(f"{value.name}_inner")
        for value, name in renamed.items():
            value.name = name
        context.refresh()
        for value in renamed:
            if not value.is_graph_input() and not value.is_graph_output():
                context.keep(value)
        return len(renamed)

    def _new_names(self, model: ir.Model, context: Context) -> dict[Value, str]:
        values = values_of(model.graph)
        renamed: dict[Value, str] = {}
        for old, new in self.names.items():
            if not new:
                raise UsageError(f"cannot rename {old!r}: the new name is empty")
            if list(self.names.values()).count(new) > 1:
                raise UsageError(f"cannot rename two values to {new!r}")
            if old not in values:
                if new not in values:
                    raise no_such_value(old, values, model)
                context.warn(f"the model has no value {old!r}; it seems to be {new!r} already")
            elif old != new:
                renamed[values[old]] = new
        return renamed


def _check_movable(values: Collection[Value], graph: ir.Graph, context: Context) -> None:
    for value in values:
        if value.graph is graph and (value.is_graph_input() or context.is_exposed(value)):
            raise UsageError(
                f"cannot rename a value to {value.name!r}: "
                "an input, an output or a kept value has that name"
            )
