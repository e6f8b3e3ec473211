import os
import re
import shutil
import subprocess

import onnx
import pytest

import passwright
from support import proto

HOSTILE = (
    '"><script>document.title = "pwned"</script><img src=x onerror="document.title = `pwned`">'
)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The report on 10,000 nodes, all of them with hostile names."""
    folder = tmp_path_factory.mktemp("report")
    body = " ".join(f"v{i + 1} = {('Identity', 'Sin')[i % 2]}(v{i})" for i in range(10_000))
    source = proto(f"g (float[2] v0) => (float[2] v10000) {{ {body} }}")
    for index, node in enumerate(source.graph.node):
        node.name = f"{HOSTILE}{index}"
    source.graph.node[-1].output[0] = source.graph.output[0].name = HOSTILE
    onnx.save(source, folder / "a.onnx")

    def place(model, context):
        context.warn(HOSTILE)
        nodes = [
            {"name": node.name, "operator": node.op_type, "reason": "no kernel"}
            for node in model.graph
        ]
        context.report("placement", {"partitions": 0, "device_share": 0.0, "cpu_nodes": nodes})
        return 0

    pipeline = passwright.Pipeline(["eliminate_identity", place])
    passwright.optimize_file(
        folder / "a.onnx", folder / "b.onnx", pipeline=pipeline, report=folder / "r.html"
    )
    return folder / "r.html"


@pytest.mark.slow
def test_the_page_is_small_and_self_contained(page):
    text = page.read_text(encoding="utf-8")
    assert len(text) < 200_000 and "and 4,800 more" in text and "5,000 changes" in text
    assert not re.search(r"<(script|img|link|a)\b|url\(|https?:", text)


@pytest.mark.slow
def test_a_browser_shows_names_as_text(page, tmp_path):
    browser = (
        shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("no Chromium")
    )
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    argv = [
        browser,
        "--headless",
        *quiet,
        *as_root,
        f"--user-data-dir={tmp_path}",
        "--dump-dom",
        page.as_uri(),
    ]
    dom = subprocess.run(
        argv, capture_output=True, encoding="utf-8", check=True, timeout=120
    ).stdout
    assert "<title>Passwright: a.onnx → b.onnx</title>" in dom and "<svg" in dom
    assert "&lt;script&gt;" in dom and "<script" not in dom and "<img" not in dom
