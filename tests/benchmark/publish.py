"""Write a run's figures into the docs and the README: publish.py RESULTS.jsonl."""

import re
import sys
from pathlib import Path
from statistics import geometric_mean

from chart import chart
from results import PEERS, RIVALS, TOOLS, Results, known

ROOT = Path(__file__).parents[2]
TARGETS = {
    "passwright": "default",
    "passwright-opset23": "`--opset 23`",
    "passwright-ort": "`--target ort`",
}
TOTALS = {geometric_mean: "geometric mean", max: "worst", sum: "total"}


def table(header, rows):
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def grid(models, columns, form, combine):
    """A row for each model, and one that combines them."""
    cells = [
        [
            "-" if value is None else format(value, form)
            for value in [*column, combine(known(column))]
        ]
        for column in columns.values()
    ]
    return table(["model", *columns], zip([*models, f"**{TOTALS[combine]}**"], *cells))


def comparisons(results):
    def by_tool(field, tools=TOOLS):
        return {tool: results.of(tool, field) for tool in tools}

    def by_target(field):
        return {title: results.of(tool, field) for tool, title in TARGETS.items()}

    fastest = {"fastest of the first three peers": results.best(RIVALS, "seconds")}
    grids = {
        "nodes": (by_tool("nodes", ["original", *TOOLS]), ".0f", geometric_mean),
        "size": ({tool: results.relative(tool, "bytes") for tool in TOOLS}, ".3f", max),
        "latency": (by_tool("latency"), ".2f", geometric_mean),
        "seconds": (by_tool("seconds") | fastest, ".1f", sum),
        "memory": (by_tool("peak_mib"), "d", max),
        "target-nodes": (by_target("nodes"), ".0f", geometric_mean),
        "target-latency": (by_target("latency"), ".2f", geometric_mean),
        "target-memory": (by_target("peak_mib"), "d", max),
    }
    return {name: grid(results.models, *each) for name, each in grids.items()}


def faults(results):
    found = [(*key, row["fault"]) for key, row in results.rows.items() if row.get("fault")]
    return "\n".join(f"- {model}, {tool}: {fault[:110]}" for model, tool, fault in found) or "None."


def growth(results):
    rows = [
        [row["work"], f"{row['count']:,}", once, tenfold, f"{tenfold / once:.1f}"]
        for row in results.lines
        if "work" in row
        for once, tenfold in [row["seconds"]]
    ]
    return table(["work", "count", "seconds", "at ten times the count", "ratio"], rows)


def large(results):
    [run] = [row["large"] for row in results.lines if "large" in row]
    return f"{run['bytes'] / 1e9:.1f} GB took {run['seconds']} s and {run['peak_mib']} MiB."


def headline(results):
    ours = {
        field: results.of("passwright", field)
        for field in ("nodes", "latency", "seconds", "peak_mib")
    }
    nodes = geometric_mean(a / b for a, b in zip(ours["nodes"], results.best(PEERS, "nodes")))
    seconds, fastest = sum(ours["seconds"]), sum(results.best(RIVALS, "seconds"))
    peaks = [max(results.of(tool, "peak_mib")) / 1024 for tool in PEERS]
    return f"""\
- It leaves {nodes:.2f} of the nodes that the best of them leaves on each model (geometric mean).
- Inference in ONNX Runtime takes {geometric_mean(ours["latency"]):.2f} of the original's time: \
from {min(ours["latency"]):.2f} to {max(ours["latency"]):.2f}, by model.
- It runs in {seconds / fastest:.2f} of the time that the fastest of the first three takes on each model \
({seconds:.0f} s against {fastest:.0f} s).
- It peaks at {max(ours["peak_mib"])} MiB, where they reach {min(peaks):.1f} to {max(peaks):.1f} GiB."""


def fill(page, sections):
    """Rewrite what stands between `<!-- name -->` and `<!-- end -->`."""
    text = re.sub(
        r"<!-- ([\w-]+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{sections[found[1]]}\n<!-- end -->",
        page.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    results = Results(Path(sys.argv[1]))
    texts = {each.__name__: each(results) for each in (faults, growth, large, headline)}
    for name in ("README.md", "docs/benchmarks.md"):
        fill(ROOT / name, comparisons(results) | texts)
    (ROOT / "docs" / "benchmarks.svg").write_text(chart(results), encoding="utf-8")
