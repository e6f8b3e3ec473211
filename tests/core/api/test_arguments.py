"""A mistake in a call from Python is refused by name, before anything runs."""

from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest

import passwright as pw
from support import ROOT

EXAMPLE = ROOT / "docs" / "example.onnxtxt"
RULE = pw.rule("Neg(x)")(lambda op, x: x)

KEYWORDS = [
    ({"verfy": True}, "takes no argument 'verfy'; did you mean 'verify'"),
    ({"rtol": 1e-9}, "only with verify"),
    ({"feeds": "absent.npz"}, "only with verify"),
    ({"seed": 3}, "only with verify"),
    ({"float16": "no"}, "float16 must be True or False, got str 'no'"),
    ({"num_iterations": -1}, "num_iterations must be a whole number"),
    ({"add": [RULE]}, "add must be names .a Pipeline takes"),
    ({"target": pw.Target("acme")}, "target must be names"),
    ({"pin": "batch=1"}, "pin must be a dictionary"),
    ({"settings": ["a.b=3"]}, "settings must be a dictionary"),
    ({"input_shapes": [1, 1, 8, 8]}, "input_shapes must be a dictionary"),
    ({"input_shapes": {"x": "1,1,8,8"}}, "input_shapes must be a dictionary"),
    ({"instruments": [pw.Instrument]}, "instruments must be a list of Instrument objects"),
    ({"instruments": pw.Instrument()}, "instruments must be a list"),
    ({"verify": True, "rtol": "1e-3"}, "rtol must be a number"),
    ({"verify": True, "atol": float("nan")}, "atol must be a number"),
    ({"verify": True, "dims": {"batch": -1}}, "dims must be a dictionary of sizes"),
    ({"verify": True, "seed": -1}, "seed must be a whole number"),
    ({"report": True}, "report must be a path"),
    ({"pipeline": ["fuse_gelu"]}, "pipeline must be a Pipeline or a path"),
]
CALLS = {
    "name passes with passes=": lambda m: pw.optimize(m, ["fuse_bn_into_conv"]),
    "use optimize_file": lambda m: pw.optimize(EXAMPLE),
    "optimize: model must be": lambda m: pw.optimize(None),
    "optimize_file: source must be a path": lambda m: pw.optimize_file(m, "b.onnx"),
    "save: model must be": lambda m: pw.save("b.onnx", m),
    "external_data must be True or False": lambda m: pw.save(m, "b.onnx", external_data="w.bin"),
    "fold_constants: model must be": lambda m: pw.fold_constants(str(EXAMPLE)),
    "explain: pass_name must be a name": lambda m: pw.explain(m, RULE),
    "run: model must be an onnx_ir.Model": lambda m: pw.build_pipeline().run(ir.to_proto(m)),
    "'fuse_gelu': model must be": lambda m: pw.default_registry().get("fuse_gelu")(ir.to_proto(m)),
    "text must be the text": lambda m: pw.Pipeline.from_toml(Path("p.toml")),
    "steps must be a whole number": lambda m: pw.Pipeline(steps=-1),
}


@pytest.mark.parametrize(("keywords", "message"), KEYWORDS)
def test_a_wrong_keyword(keywords, message):
    model = pw.load(EXAMPLE)
    with pytest.raises(pw.UsageError, match=message):
        pw.optimize(model, **keywords)
    assert not pw.applied_passes(model)


@pytest.mark.parametrize("message", CALLS)
def test_a_wrong_call(message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(pw.UsageError, match=message):
        CALLS[message](pw.load(EXAMPLE))
    assert not list(tmp_path.iterdir())


def test_none_numpy_numbers_and_iterators_are_fine():
    plain = pw.build_pipeline(opset=13, skip=["fuse_gelu"], input_shapes={"x": [1, 2]})
    other = pw.build_pipeline(
        opset=np.int64(13), skip=iter(["fuse_gelu"]), input_shapes={"x": np.array([1, 2])}, add=None
    )
    assert other.to_toml() == plain.to_toml()


def test_a_pipeline_takes_a_single_name():
    assert [each.name for each in pw.Pipeline("fuse_gelu")] == ["fuse_gelu"]
