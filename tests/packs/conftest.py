import onnx
import pytest

from packs.installing import MODEL, NPU_SOURCE, install_project


@pytest.fixture(scope="session")
def npu(tmp_path_factory):
    return install_project(tmp_path_factory.mktemp("npu"), NPU_SOURCE)


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(onnx.parser.parse_model(MODEL), path)
    return path
