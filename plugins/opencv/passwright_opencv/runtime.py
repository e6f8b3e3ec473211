"""Running a model in OpenCV's dnn module."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import passwright
from passwright import LoadOptions, Runtime

Arrays = Mapping[str, Any]


class OpenCv(Runtime):
    """It runs on the CPU, with the engine that OpenCV chooses."""

    name = "opencv"
    package = "opencv-python-headless"
    devices = ("cpu",)

    def load(self, path: Path, options: LoadOptions) -> Callable[[Arrays], Arrays]:
        import cv2

        outputs = [str(value.name) for value in passwright.load(path).graph.outputs]
        net = cv2.dnn.readNetFromONNX(str(path))

        def run(feed: Arrays) -> Arrays:
            cv2.setNumThreads(options.threads or -1)  # one setting for all models of the process
            for name, array in feed.items():
                net.setInput(array, name)
            return dict(zip(outputs, net.forward(outputs)))

        return run
