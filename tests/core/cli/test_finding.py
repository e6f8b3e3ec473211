import json
import os

import pytest

import passwright
import passwright_standard
from support import command


def listed(cli, *arguments):
    return [record["name"] for record in json.loads(cli("list", "--json", *arguments)[1])]


def test_list_searches_by_word_and_by_operator(cli):
    assert "fuse_pad_into_conv" in listed(cli, "PAD", "conv") and "fuse_gelu" not in listed(
        cli, "pad"
    )
    assert "fuse_gelu" in listed(cli, "--operator", "Erf")
    assert "fuse_gelu" not in listed(cli, "--operator", "Conv")
    assert cli("list", "zebra")[1] == "No pass matches.\n"


def test_show_describes_a_target_with_its_kernels_and_limits(cli):
    status, out, _ = cli("show", "npu-nhwc")
    assert status == 0
    for text in (
        "npu_example::ConvBiasAct",
        "Relu(y)",
        "more than 7 wide",
        "more than 4 axes",
        "Softmax",
    ):
        assert text in out
    assert "ort.fuse_attention" in cli("show", "int8")[1]
    assert "did you mean 'npu-nhwc'" in cli("show", "npu-nhcw")[2]


@pytest.mark.parametrize(
    "name",
    sorted(
        {t.name for p in passwright.default_registry().packs for t in p.targets}
        - {"default", "opset"}
    ),
)
def test_a_target_of_one_of_our_packs_gets_its_install_command(name):
    registry = passwright.PassRegistry()
    passwright_standard.passwright_register_passes(registry)
    with pytest.raises(passwright.UsageError, match=r"run pip install .*\./plugins/"):
        passwright.build_pipeline(target=name, registry=registry)


@pytest.mark.slow
def test_a_pack_is_not_loaded_without_one_that_it_needs():
    done = command("packs", "--json", env=os.environ | {"PASSWRIGHT_DISABLE": "ort"})
    [quantize] = [pack for pack in json.loads(done.stdout) if pack["name"] == "quantize"]
    assert quantize["status"] == "broken" and "needs the pack 'ort'" in quantize["reason"]
