"""The rows that the benchmarks wrote in one run."""

import json

PEERS = ["onnxscript", "onnxslim", "onnxsim", "onnxoptimizer"]
TOOLS = ["passwright", *PEERS]
RIVALS = PEERS[:3]  # onnxoptimizer does far less, so its run time is no fair mark


class Results:
    def __init__(self, paths):
        self.lines = [json.loads(line) for path in paths for line in path.read_text().splitlines()]
        scores = [row for row in self.lines if "tool" in row and "runtime" not in row]
        self.rows = {(row["model"], row["tool"]): row for row in scores}
        self.models = sorted({model for model, _ in self.rows})

    def of(self, tool, field):
        """One value for each model, which is None where the tool gave none."""
        return [self.rows[model, tool].get(field) for model in self.models]

    def relative(self, tool, field):
        pairs = zip(self.of(tool, field), self.of("original", field))
        return [None if value is None else value / base for value, base in pairs]

    def best(self, tools, field):
        """For each model, the least value among the tools whose result has no fault."""
        by_model = ([self.rows[model, tool] for tool in tools] for model in self.models)
        return [min(row[field] for row in rows if not row.get("fault")) for rows in by_model]


def known(values):
    return [value for value in values if value is not None]
