import onnx
import pytest

import support


@pytest.fixture
def parse():
    """A model from the text that follows the graph's name."""

    def parse(text, opset=17, ir_version=10, imports=""):
        return support.proto(f"g {text}", opset, ir_version, imports)

    return parse


@pytest.fixture
def run():
    """The outputs of a model that passes the full checker."""

    def run(model, **feed):
        onnx.checker.check_model(model, full_check=True)
        return support.run(model, **feed)

    return run
