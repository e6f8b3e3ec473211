"""A tokenizer, and a decoder's folder with optimum's names, that need no other library."""

import json

import numpy as np
import onnx
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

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
    words = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"))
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
