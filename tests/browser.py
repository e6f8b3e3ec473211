"""Running models in onnxruntime-web, in a headless Chromium that this machine's loopback serves."""

import functools
import http.server
import json
import os
import queue
import shutil
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent / "webgpu"
# Each build of onnxruntime-web, with the provider to ask it for.
BUILDS = {
    "javascript": ("ort.min.mjs", "webgpu"),
    "native": ("ort.webgpu.min.mjs", "webgpu"),
    "webassembly": ("ort.wasm.min.mjs", "wasm"),
}
_FLAGS = [
    "--headless",
    "--enable-unsafe-webgpu",
    "--use-webgpu-adapter=swiftshader",
    "--disable-gpu-watchdog",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def chromium():
    return shutil.which("chromium") or shutil.which("google-chrome")


def install_onnxruntime_web(folder):
    """Returns the folder of its builds."""
    shutil.copy(HERE / "package.json", folder)
    command = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return Path(folder) / "node_modules" / "onnxruntime-web" / "dist"


def run_in_browser(builds_folder, jobs, timeout=600):
    """`jobs` holds (build, model file, feed). Each gives its float32 outputs, or an error's text."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        site = Path(name)
        (site / "dist").symlink_to(builds_folder)
        shutil.copy(HERE / "page.html", site)
        described = [_publish(site, f"job{n}", *job) for n, job in enumerate(jobs)]
        (site / "jobs.json").write_text(json.dumps(described))
        posts = _visit(site, timeout)
    return [
        result.get("error")
        or [
            np.frombuffer(posts[f"/job{number}.out{index}"], np.float32).reshape(shape)
            for index, shape in enumerate(result["shapes"])
        ]
        for number, result in enumerate(json.loads(posts["/done"]))
    ]


def _publish(site, name, build, model, feed):
    (site / f"{name}.onnx").symlink_to(model)
    data = Path(f"{model}.data")
    if data.exists() and not (site / data.name).exists():
        (site / data.name).symlink_to(data)
    for index, array in enumerate(feed.values()):
        (site / f"{name}.in{index}").write_bytes(array.tobytes())
    bundle, provider = BUILDS[build]
    inputs = [{"name": n, "type": a.dtype.name, "shape": a.shape} for n, a in feed.items()]
    job = {"name": name, "bundle": bundle, "provider": provider, "inputs": inputs}
    return job | {"data": data.name if data.exists() else None}


def _visit(site, timeout):
    """What the page posts, by path."""
    posts, finished = {}, queue.Queue()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_POST(self):
            posts[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(204)
            self.end_headers()
            if self.path == "/done":
                finished.put(True)

        def log_message(self, *message):
            pass

    handler = functools.partial(Handler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        page = f"http://127.0.0.1:{server.server_port}/page.html"
        command = [chromium(), *_FLAGS, *as_root, f"--user-data-dir={site / 'profile'}", page]
        own_driver = {k: v for k, v in os.environ.items() if k != "VK_ICD_FILENAMES"}
        browser = subprocess.Popen(
            command, env=own_driver, stderr=subprocess.DEVNULL, start_new_session=True
        )
        try:
            finished.get(timeout=timeout)
        finally:
            os.killpg(browser.pid, signal.SIGKILL)
            browser.wait()
            server.shutdown()
    return posts
