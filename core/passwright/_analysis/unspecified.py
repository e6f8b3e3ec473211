"""The positions of outputs that a pass has left open."""

UNSPECIFIED = "passwright.unspecified"  # in `graph.meta`: each such output, with its mask input
