"""How to get the targets and runtimes that Passwright's own packs provide."""

_FOLDERS = {
    "ort": "./plugins/ort",
    "int8": '".[verify]" ./plugins/ort ./plugins/quantize',
    "int4": '".[verify]" ./plugins/ort ./plugins/quantize',
    "quantize": '".[verify]" ./plugins/ort ./plugins/quantize',
    "mnn": '".[verify]" ./plugins/mnn',
    "opencv": '".[verify]" "./plugins/opencv[headless]"',
    "openvino": '".[verify]" ./plugins/openvino',
    "tract": '".[verify]" ./plugins/tract',
    "qnn": '. "./plugins/qnn[provider]"',
    "webgpu": '".[verify]" ./plugins/ort ./plugins/webgpu',
    "npu": "./plugins/npu_example",
    "npu-nhwc": "./plugins/npu_example",
}

INSTALL_HINTS = {
    name: f"one of Passwright's packs has it: in Passwright's folder, run pip install {arguments}"
    for name, arguments in _FOLDERS.items()
}
