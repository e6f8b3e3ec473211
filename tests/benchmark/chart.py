"""Four panels of bars, as SVG."""

from statistics import geometric_mean

from results import TOOLS, known

FRAME = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 340" font-family="sans-serif" font-size="13">'


def panel(index, title, form, values):
    left, top = 15 + index % 2 * 380, 25 + index // 2 * 165
    yield f'<text x="{left}" y="{top}" font-weight="bold">{title}</text>'
    for row, (tool, value) in enumerate(zip(TOOLS, values)):
        y, width = top + 12 + row * 24, round(200 * value / max(values))
        colour = "#1f6feb" if tool == "passwright" else "#afb8c1"
        yield f'<text x="{left}" y="{y + 13}">{tool}</text>'
        yield f'<rect x="{left + 105}" y="{y}" width="{width}" height="17" fill="{colour}"/>'
        yield f'<text x="{left + 111 + width}" y="{y + 13}">{value:{form}}</text>'


def chart(results):
    nodes = [geometric_mean(known(results.relative(tool, "nodes"))) for tool in TOOLS]
    latency = [geometric_mean(known(results.of(tool, "latency"))) for tool in TOOLS]
    seconds = [sum(results.of(tool, "seconds")) for tool in TOOLS]
    memory = [max(results.of(tool, "peak_mib")) for tool in TOOLS]
    parts = [
        FRAME,
        '<rect width="760" height="340" fill="white"/>',
        *panel(0, "Nodes left (original = 1)", ".2f", nodes),
        *panel(1, "Inference time (original = 1)", ".2f", latency),
        *panel(2, "Time to optimize all (s)", ".0f", seconds),
        *panel(3, "Worst peak memory (MiB)", ".0f", memory),
        "</svg>\n",
    ]
    return "\n".join(parts)
