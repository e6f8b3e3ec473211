"""What does the job of those passes of onnxoptimizer that have no namesake here."""

_SHAPES = "use eliminate_shape_op, which resolves every known size, however it is picked"
_SPLIT = "cut a model in two with --inputs and --outputs; fold_constants computes the constant part"

ONNXOPTIMIZER = {
    "adjust_add": "none is needed, since rules match Add with its operands in either order",
    "adjust_slice_and_matmul": (
        "nothing folds a MatMul through a Slice of a constant; with the sizes fixed by "
        "--input-shape, fold_constants computes both"
    ),
    "eliminate_shape_gather": _SHAPES,
    "eliminate_slice_after_shape": _SHAPES,
    "lift_lexical_references": (
        "nothing does this, since its result is not valid ONNX; "
        "every pass sees what subgraphs read from outside"
    ),
    "nop": "it does nothing, so leave it out",
    "rename_input_output": ("use --rename OLD=NEW"),
    "rewrite_input_dtype": (
        "nothing narrows int64 inputs to int32, since callers would have to change; "
        "to start after an input's Cast, use --inputs"
    ),
    "set_unique_name_for_nodes": (
        "clashing names are made unique whenever a model changes, and unnamed nodes stay unnamed"
    ),
    "split_init": _SPLIT,
    "split_predict": _SPLIT,
}
