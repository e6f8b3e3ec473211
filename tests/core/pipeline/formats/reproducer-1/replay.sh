#!/bin/sh
cd "$(dirname "$0")" && passwright optimize model.onnx -o result.onnx --pipeline pipeline.toml --verify --feed feed.npz
