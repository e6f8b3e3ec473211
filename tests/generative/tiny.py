"""A tokenizer, and a decoder's folder with optimum's names, that need no other library."""

import json

import numpy as np
import onnx

from standard.transformers.blocks import HIDDEN, Block
from support import normal, proto

WORDS = 259
SPECIAL = ["<pad>", "<s>", "</s>"]
NAMES = {"mask": "attention_mask"} | {
    f"{old}_{part[0]}": f"{new}.0.{part}"
    for old, new in [("past", "past_key_values"), ("all", "present")]
    for part in ("key", "value")
}


def write_tokenizer(folder):
    """A token for each byte."""
    # The format writes a byte that is not printable as a letter from U+0100 on.
    hidden = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
    letters = [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]
    vocabulary = {word: index for index, word in enumerate([*SPECIAL, *letters])}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": vocabulary[w], "content": w, "special": True, **flags} for w in SPECIAL
        ],
        "pre_tokenizer": bytewise,
        "decoder": bytewise,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = dict(zip(["pad_token", "bos_token", "eos_token"], SPECIAL))
    config["tokenizer_class"] = "GPT2Tokenizer"
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def decoder():
    """One attention layer between an embedding and a head."""
    block = Block("guarded", shared=2, size=16, rotated=16, cache=True).proto()
    ends = proto(
        f"""g (int64[B,S] input_ids) => (float[B,S,{WORDS}] logits)
        {{ x = Gather(embedding, input_ids)  logits = MatMul(y, head) }}""",
        embedding=normal(WORDS, HIDDEN),
        head=normal(64, WORDS, seed=1) / 4,
    ).graph
    nodes = [ends.node[0], *block.graph.node, ends.node[1]]
    inputs, outputs = [*ends.input, *block.graph.input[1:]], [*ends.output, *block.graph.output[1:]]
    for node in nodes:
        node.input[:] = [NAMES.get(name, name) for name in node.input]
        node.output[:] = [NAMES.get(name, name) for name in node.output]
    for value in (*inputs, *outputs):
        value.name = NAMES.get(value.name, value.name)
    weights = [*block.graph.initializer, *ends.initializer]
    graph = onnx.helper.make_graph(nodes, "decoder", inputs, outputs, weights)
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=block.opset_import)


def write_decoder(folder, **saving):
    folder.mkdir(parents=True)
    onnx.save(decoder(), folder / "model.onnx", **saving)
    config = {"eos_token_id": 2, "num_attention_heads": 4, "max_position_embeddings": 64}
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder)
    return folder


def greedy(run, tokens, count):
    """An independent loop, which starts afresh for each token."""
    tokens, empty = list(tokens), np.zeros((1, 2, 0, 16), np.float32)
    for _ in range(count):
        feed = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, len(tokens)), int)}
        feed |= {f"past_key_values.0.{part}": empty for part in ("key", "value")}
        tokens.append(int(run(None, feed)[0][0, -1].argmax()))
    return tokens


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
