"""Compiling a partition into a context that the provider loads without compiling again."""

import tempfile
from pathlib import Path

import onnx_ir as ir

import passwright
from passwright import RuntimeFailure, Session, SideFile, UsageError
from passwright_qnn.runtime import Qnn


def compile_context(partition: ir.Model) -> list[ir.Node]:
    """The provider's EPContext nodes, with any nodes that it leaves to the CPU."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "context.onnx"
        settings = {"ep.context_enable": "1", "ep.context_file_path": str(path)}
        try:
            Session(partition, Qnn(), settings=settings).close()
        except RuntimeFailure as error:
            raise UsageError(f"cannot compile {partition.graph.name}: {error}") from None
        nodes = list(ir.from_proto(ir.to_proto(passwright.load(path))).graph)
        for node in nodes:
            if name := node.attributes.get_string("ep_cache_context"):
                file = SideFile(path.with_name(name).read_bytes(), partition.graph.name or "qnn")
                node.attributes["ep_cache_context"] = ir.AttrString("ep_cache_context", file)
    return nodes
