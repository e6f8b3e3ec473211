"""Write a run's figures into the docs: publish.py RESULTS.jsonl PAGE.md."""

import json
import re
import statistics
import sys
from pathlib import Path

TOOLS = ["passwright", "onnxscript", "onnxslim", "onnxsim", "onnxoptimizer"]
TARGETS = {
    "passwright": "default",
    "passwright-opset23": "`--opset 23`",
    "passwright-ort": "`--target ort`",
}


def table(header, rows):
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


class Results:
    def __init__(self, path):
        self.lines = [json.loads(line) for line in path.read_text().splitlines()]
        self.rows = {(row["model"], row["tool"]): row for row in self.lines if "tool" in row}
        self.models = sorted({model for model, _ in self.rows})

    def of(self, tool, field):
        return [self.rows[model, tool].get(field) for model in self.models]

    def relative(self, tool, field):
        pairs = zip(self.of(tool, field), self.of("original", field))
        return [None if value is None else value / base for value, base in pairs]

    def grid(self, columns, form, last, combine):
        """A row for each model, and one that combines them. A dash marks a result that is faulty."""

        def text(value):
            return "-" if value is None else form.format(value)

        rows = [
            [model, *(text(c[i]) for c in columns.values())] for i, model in enumerate(self.models)
        ]
        totals = [
            text(combine([v for v in column if v is not None])) for column in columns.values()
        ]
        return table(["model", *columns], [*rows, [f"**{last}**", *totals]])

    def sections(self):
        def each(field, tools=TOOLS):
            return {tool: self.of(tool, field) for tool in tools}

        def by_target(field):
            return {title: self.of(tool, field) for tool, title in TARGETS.items()}

        mean = statistics.geometric_mean
        growth = [
            [
                r["work"],
                f"{r['count']:,}",
                *r["seconds"],
                f"{r['seconds'][1] / r['seconds'][0]:.1f}",
            ]
            for r in self.lines
            if "work" in r
        ]
        [large] = [row["large"] for row in self.lines if "large" in row]
        faults = [
            f"- {m}, {tool}: {row['fault'][:110]}"
            for (m, tool), row in self.rows.items()
            if row.get("fault")
        ]
        return {
            "nodes": self.grid(
                each("nodes", ["original", *TOOLS]), "{:.0f}", "geometric mean", mean
            ),
            "size": self.grid(
                {t: self.relative(t, "bytes") for t in TOOLS}, "{:.3f}", "worst", max
            ),
            "latency": self.grid(each("latency"), "{:.2f}", "geometric mean", mean),
            "seconds": self.grid(each("seconds"), "{:.1f}", "total", sum),
            "memory": self.grid(each("peak_mib"), "{}", "worst", max),
            "target-nodes": self.grid(by_target("nodes"), "{:.0f}", "geometric mean", mean),
            "target-latency": self.grid(by_target("latency"), "{:.2f}", "geometric mean", mean),
            "target-memory": self.grid(by_target("peak_mib"), "{}", "worst", max),
            "faults": "\n".join(faults) or "None.",
            "growth": table(
                ["work", "count", "seconds", "at ten times the count", "ratio"], growth
            ),
            "large": f"{large['bytes'] / 1e9:.1f} GB took {large['seconds']} s and {large['peak_mib']} MiB.",
        }

    def chart(self):
        def known(values):
            return [value for value in values if value is not None]

        mean = statistics.geometric_mean
        panels = [
            (
                "Nodes left (original = 1)",
                "{:.2f}",
                lambda t: mean(known(self.relative(t, "nodes"))),
            ),
            (
                "Inference time (original = 1)",
                "{:.2f}",
                lambda t: mean(known(self.of(t, "latency"))),
            ),
            ("Time to optimize all (s)", "{:.0f}", lambda t: sum(self.of(t, "seconds"))),
            ("Worst peak memory (MiB)", "{:.0f}", lambda t: max(self.of(t, "peak_mib"))),
        ]
        parts = ['<rect width="760" height="340" fill="white"/>']
        for index, (title, form, measure) in enumerate(panels):
            left, top, values = (
                15 + index % 2 * 380,
                25 + index // 2 * 165,
                list(map(measure, TOOLS)),
            )
            parts.append(f'<text x="{left}" y="{top}" font-weight="bold">{title}</text>')
            for row, (tool, value) in enumerate(zip(TOOLS, values)):
                y, width = top + 12 + row * 24, round(200 * value / max(values))
                colour = "#1f6feb" if tool == "passwright" else "#afb8c1"
                parts += [
                    f'<text x="{left}" y="{y + 13}">{tool}</text>',
                    f'<rect x="{left + 105}" y="{y}" width="{width}" height="17" fill="{colour}"/>',
                    f'<text x="{left + 111 + width}" y="{y + 13}">{form.format(value)}</text>',
                ]
        frame = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 340" font-family="sans-serif" font-size="13"'
        return "\n".join([f"<svg {frame}>", *parts, "</svg>\n"])


if __name__ == "__main__":
    results, page = Results(Path(sys.argv[1])), Path(sys.argv[2])
    sections = results.sections()
    filled = re.sub(
        r"<!-- ([\w-]+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{sections[found[1]]}\n<!-- end -->",
        page.read_text(),
        flags=re.DOTALL,
    )
    page.write_text(filled)
    page.with_suffix(".svg").write_text(results.chart())
