"""The tables and the plot of the rows that quantization.py wrote."""

import math
from statistics import geometric_mean

import detector
from tables import table

COLOURS = ["#1f6feb", "#0a3069", "#cf222e", "#fb8f44", "#8250df", "#e85aad", "#1a7f37"]
WITHOUT_CLASSES = {"minilm"}
WIDTH, HEIGHT = 253, 215  # of a panel
LEAST_ERROR, MOST_ERROR, LEAST_TIME, MOST_TIME = 0.005, 2.0, 0.2, 5.0


def rows_of(lines, *, of_detector=False):
    rows = [row for row in lines if "quantization" in row]
    return [row for row in rows if (row["model"] == detector.NAME) == of_detector]


def title(row):
    return row["quantizer"] + (f" {row['budget']:.0%}" if row.get("budget") else "")


def grouped(rows, key):
    groups = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def cell(row, form):
    if row.get("fault"):
        return row["fault"].partition(":")[0]
    return "-" if "top1" in form and row["model"] in WITHOUT_CLASSES else form.format(**row)


def comparison(rows):
    """Each cell is error / time."""
    models, lines = list(grouped(rows, lambda row: row["model"])), []
    for name, own in grouped(rows, title).items():
        cells = {row["model"]: cell(row, "{error:.1%} / {latency:.2f}") for row in own}
        is_whole = len(own) == len(models) and not any(row.get("fault") for row in own)
        mean = f"{geometric_mean(row['latency'] for row in own):.2f}" if is_whole else "-"
        lines.append([name, *(cells.get(model, "-") for model in models), mean])
    return table(["error / time", *models, "time, geometric mean"], lines)


def details(rows):
    """Each cell has a figure for each of Passwright's budgets."""
    forms = {
        "top-1 agreement": "{top1:.0%}",
        "size": "{size:.2f}",
        "CPU seconds": "{cpu_seconds:.0f}",
        "peak MiB": "{peak_mib}",
    }
    ours = grouped((row for row in rows if row["quantizer"] == "passwright"), lambda r: r["model"])
    lines = [
        [model, *(" / ".join(cell(row, form) for row in own) for form in forms.values())]
        for model, own in ours.items()
    ]
    return table(["model", *forms], lines)


def detecting(rows):
    forms = {
        "error": "{error:.1%}",
        "detections kept": "{kept:.1%} of {detections}",
        "time": "{latency:.2f}",
        "size": "{size:.2f}",
    }
    lines = [[title(row), *(cell(row, form) for form in forms.values())] for row in rows]
    return table(["quantizer", *forms], lines)


def sections(lines):
    rows = rows_of(lines)
    return {
        "quantization-int8": comparison(rows),
        "quantization-details": details(rows),
        "quantization-detector": detecting(rows_of(lines, of_detector=True)),
    }


def share(value, least, most):
    """The place on a logarithmic axis. What lies beyond it is drawn at its end."""
    return math.log(min(max(value, least), most) / least) / math.log(most / least)


def corner(index):
    return index % 3 * WIDTH, index // 3 * HEIGHT + 30


def dot(x, y, name, colour):
    radius = 6 if name.startswith("passwright") else 4
    return f'<circle cx="{x:.0f}" cy="{y:.0f}" r="{radius}" fill="{colour}" fill-opacity="0.85"/>'


def panel(index, model, rows, colours):
    left, top = corner(index)
    left, right, top, bottom = left + 45, left + WIDTH - 10, top + 25, top + HEIGHT - 30

    def x(time):
        return round(left + (right - left) * share(time, LEAST_TIME, MOST_TIME))

    def y(error):
        return round(bottom - (bottom - top) * share(error, LEAST_ERROR, MOST_ERROR))

    yield f'<text x="{left}" y="{top - 8}" font-weight="bold">{model}</text>'
    for error in (0.01, 0.02, 0.05, 0.2, 1):
        yield f'<path d="M{left} {y(error)}H{right}" stroke="#d8dee4"/>'
        yield f'<text x="{left - 4}" y="{y(error) + 4}" text-anchor="end">{error:.0%}</text>'
    for time in (0.25, 0.5, 1, 2, 4):
        stroke = "#57606a" if time == 1 else "#d8dee4"
        yield f'<path d="M{x(time)} {top}V{bottom}" stroke="{stroke}"/>'
        yield f'<text x="{x(time)}" y="{bottom + 14}" text-anchor="middle">{time}</text>'
    for row in rows:
        if not row.get("fault") and math.isfinite(row["error"]):
            yield dot(x(row["latency"]), y(row["error"]), title(row), colours[title(row)])


def plot(lines):
    """A panel of error against time for each model, and a legend."""
    rows = rows_of(lines)
    models, colours = grouped(rows, lambda r: r["model"]), dict(zip(grouped(rows, title), COLOURS))
    left, top = corner(len(models))
    height, cpu = top + HEIGHT, rows[0]["cpu"]
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {height}" font-family="sans-serif" font-size="12">',
        f'<rect width="760" height="{height}" fill="white"/>',
        f'<text x="10" y="20">Error (up) against inference time (across; float = 1), on {cpu}</text>',
    ]
    for index, (model, own) in enumerate(models.items()):
        parts += panel(index, model, own, colours)
    for place, (name, colour) in enumerate(colours.items()):
        y = top + 35 + 22 * place
        parts += [
            dot(left + 55, y, name, colour),
            f'<text x="{left + 68}" y="{y + 4}">{name}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
