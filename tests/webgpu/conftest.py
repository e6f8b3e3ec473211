import os
from pathlib import Path

import pytest

import passwright
from passwright.testing import probe

_SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")


@pytest.fixture(scope="session")
def driver():
    """A GPU, the Vulkan driver that VK_ICD_FILENAMES names, or else Chromium's software one."""
    has_gpu = Path("/dev/dri").exists()
    if "VK_ICD_FILENAMES" not in os.environ and not has_gpu and _SWIFTSHADER.exists():
        os.environ["VK_ICD_FILENAMES"] = str(_SWIFTSHADER)
    try:
        probe("webgpu", {"Relu": "g (float[2] x) => (float[2] y) { y = Relu(x) }"})
    except passwright.UsageError as error:
        if "VK_ICD_FILENAMES" in os.environ or "does not start" not in str(error):
            raise
        pytest.skip("no Vulkan driver: install chromium and libvulkan1, or set VK_ICD_FILENAMES")
    return os.environ.get("VK_ICD_FILENAMES", "")
