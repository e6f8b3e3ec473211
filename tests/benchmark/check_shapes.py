"""Hold every inferred shape against the real one on a corpus: check_shapes.py FOLDER."""

import sys
from pathlib import Path

import numpy as np

import passwright
from shape_check import check_facts

if __name__ == "__main__":
    for path in sorted(Path(sys.argv[1]).glob("*/model.onnx")):
        feeds = [dict(np.load(feed)) for feed in sorted(path.parent.glob("feed-*.npz"))]
        compared = check_facts(passwright.load(path), feeds)
        assert compared, f"{path} ran on none of its feeds"
        print(f"{path.parent.name}: {compared} sizes and elements agree", flush=True)
