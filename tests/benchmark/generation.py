"""Optimize folders of models that generate, and score them beside the hand-written builders."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from tables import table

import tools

HERE = Path(__file__).parent
TIMEOUT = 3600
OURS = ["--target ort", "--target int8", "--target int4 --max-kl 0.25"]
BUILT = {
    "the export": "smollm2",
    "onnxruntime-genai's builder, float32": "smollm2-genai-fp32",
    "onnxruntime-genai's builder, 4 bits": "smollm2-genai-int4",
}
# They get the builder's float32 model, which is the fastest graph that they can have.
RIVALS = {"onnxruntime's k-quant": "k-quant", "onnxruntime's GPTQ": "gptq"}
MERGED = ("encoder_model.onnx", "decoder_model_merged.onnx")


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def produce(argv, result):
    """What making a result has cost. The figures stay beside it, for a run that is resumed."""
    record = result.with_name(f"{result.name}.json")
    if not record.exists():
        before = children_seconds()
        error, _, peak = tools.run(list(map(str, argv)), TIMEOUT)
        cost = {"fault": error, "cpu_seconds": children_seconds() - before, "peak_mib": peak}
        record.write_text(json.dumps(cost))
    return json.loads(record.read_text())


def ours(source, work, flags, *more):
    result = work / f"{source.name}-{flags.split()[1]}"
    command = os.environ.get("PASSWRIGHT", "passwright")
    return result, produce(
        [command, "optimize", source, "-o", result, *flags.split(), *more], result
    )


def rival(source, work, method):
    result = work / f"{source.name}-{method}"
    argv = [sys.executable, HERE / "generation_rivals.py", method, source, result]
    return result, produce(argv, result)


def size_of(folder, names):
    return sum(path.stat().st_size for name in names for path in folder.glob(f"{name}*"))


def rows_of(model, entrants, score, names):
    """`entrants` has the folder and the cost of each tool, and the original first."""
    good = {tool: folder for tool, (folder, cost) in entrants.items() if not cost.get("fault")}
    scores = dict(zip(good, score(list(good.values()))))
    return [
        {"generates": model, "by": tool, "bytes": size_of(folder, names), **cost}
        | scores.get(tool, {})
        for tool, (folder, cost) in entrants.items()
    ]


def decoder_rows(exports, work, rivals):
    from generation_decoders import score

    entrants = {tool: (exports / name, {}) for tool, name in BUILT.items()}
    entrants |= {f"`{flags}`": ours(exports / "smollm2", work, flags) for flags in OURS}
    for tool, method in RIVALS.items() if rivals else ():
        entrants[tool] = rival(exports / "smollm2-genai-fp32", work, method)
    return rows_of("smollm2", entrants, score, ["model.onnx"])


def seq2seq_rows(model, exports, work, rivals, python):
    source, is_speech = exports / model, model == "whisper"
    inputs = ["--prompts", HERE / "translation_prompts.txt"]
    inputs = ["--samples", exports / "speech/calibration"] if is_speech else inputs
    entrants = {"the export": (source, {})}
    entrants |= {f"`{flags}`": ours(source, work, flags, *inputs) for flags in OURS[:2]}
    if rivals:
        entrants["onnxruntime's `quantize_dynamic`"] = rival(source, work, "dynamic")

    def score(folders):
        speech = exports / "speech/test" if is_speech else "-"
        argv = [python, HERE / "generation_seq2seq.py", folders[0], speech, *folders[1:]]
        return json.loads(subprocess.check_output(argv, text=True).splitlines()[-1])

    return rows_of(model, entrants, score, MERGED)


def cells(row, forms):
    if row.get("fault"):
        return ["failed", *[""] * (len(forms) - 1)]
    cost = "{cpu_seconds:.0f} s, {peak_mib:,} MiB".format(**row) if "peak_mib" in row else ""
    return [form.format(**row, mib=row["bytes"] / 2**20, cost=cost) for form in forms.values()]


def sections(lines):
    rows = [row for row in lines if "generates" in row]
    decoders = {"MiB": "{mib:.0f}", "tokens a second, at 32": "{speed32:.0f}"}
    decoders |= {"at 1,024": "{speed1024:.0f}", "KL": "{kl:z.3f}", "same top token": "{top1:.0%}"}
    others = {"MiB": "{mib:.0f}", "time": "{time:.2f}", "same text": "{same} of {of}"}
    for forms in decoders, others:
        forms["to make it"] = "{cost}"
    first = [[r["by"], *cells(r, decoders)] for r in rows if r["generates"] == "smollm2"]
    second = [
        [f"{r['generates']}, {r['by']}", *cells(r, others)]
        for r in rows
        if r["generates"] != "smollm2"
    ]
    return {
        "generation-decoder": table(["SmolLM2-135M", *decoders], first),
        "generation-seq2seq": table(["model", *others], second),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", type=Path, help="the folder that generation_exports.py fills")
    parser.add_argument("optimum", help="the Python of the environment of optimum.txt")
    parser.add_argument("--models", default="smollm2,t5,whisper")
    parser.add_argument("--rivals", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--keep", type=Path, help="a folder for the results, which are then reused")
    parser.add_argument("--jsonl", type=Path, help="append every row")
    args, rows = parser.parse_args(), []
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        work = args.keep or Path(scratch)
        work.mkdir(exist_ok=True)
        for model in args.models.split(","):
            if model == "smollm2":
                rows += decoder_rows(args.exports, work, args.rivals)
            else:
                rows += seq2seq_rows(model, args.exports, work, args.rivals, args.optimum)
    print(*sections(rows).values(), sep="\n\n")
    if args.jsonl:
        with args.jsonl.open("a") as file:
            file.writelines(f"{json.dumps(row)}\n" for row in rows)


if __name__ == "__main__":
    main()
