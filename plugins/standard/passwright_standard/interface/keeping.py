"""Protecting inner values."""

from typing import Annotated

import onnx_ir as ir

from passwright import Context, Pass
from passwright_standard.interface.names import no_such_value, values_of


class KeepValues(Pass, name="keep_values", stage="prepare", after=["cut_graph"], before=["*"]):
    """Protect inner values from being fused away or renamed."""

    names: Annotated[list[str], "The values to protect"]

    def run(self, model: ir.Model, context: Context) -> int:
        graphs = [model.graph, *model.graph.subgraphs()]
        values = {name: value for graph in graphs for name, value in values_of(graph).items()}
        for name in self.names:
            if name not in values:
                raise no_such_value(name, values, model)
            context.keep(values[name])
        return 0
