"""Exports two tiny checkpoints by Optimum and by onnxruntime-genai's builder.

For the quantised ones it records the logits that ONNX Runtime gets from the untouched file.
Run it after record_architectures.py, with optimum-onnx. The builder needs a newer `transformers` than Optimum
allows, so name a second Python that has onnxruntime-genai: python tests/reference/record_exports.py PYTHON
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import quantize_dynamic
from record import DATA, TINY
from record_architectures import FOLDER, LOGITS, SIZES, STRIDE, tokens

EXPORTS = DATA / "exports"


def keep(made: Path, name: str) -> None:
    """Keeps an export's graph and settings, without the notes of where its exporter's source lay."""
    target = EXPORTS / name
    target.mkdir(parents=True)
    for file in ("config.json", "genai_config.json"):
        if (made / file).exists():
            shutil.copy(made / file, target)
    model = onnx.load(made / "model.onnx")
    for part in [model.graph, *model.graph.node, *model.graph.value_info, *model.graph.initializer]:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    is_apart = (made / "model.onnx.data").exists()
    onnx.save(model, target / "model.onnx", save_as_external_data=is_apart, location="model.onnx.data")


def own_logits(name: str) -> dict[str, Any]:
    session, (ids, start) = onnxruntime.InferenceSession(EXPORTS / name / "model.onnx"), tokens()
    given = {"input_ids": ids, "attention_mask": [1] * len(ids), "position_ids": range(len(ids))}
    past = np.zeros((1, 1, 0, 16), np.float32)
    inputs = {part.name: np.array([given[part.name]]) if part.name in given else past for part in session.get_inputs()}
    before = [position - 1 for position in range(start, len(ids)) if position % STRIDE == 0]
    logits = session.run(["logits"], inputs)[0][0, before, :LOGITS]
    return {"model": name, "logits": logits.astype(float).round(6).flatten().tolist()}


def main(scratch: Path) -> None:
    shutil.rmtree(EXPORTS, ignore_errors=True)
    llama = shutil.copytree(FOLDER / "llama3", scratch / "llama3")
    config = {**SIZES, "architectures": ["LlamaForCausalLM"], **json.loads((llama / "config.json").read_text())}
    (llama / "config.json").write_text(json.dumps(config))
    for file in TINY.glob("tokenizer*"):
        shutil.copy(file, llama)
    optimum = [sys.executable, "-m", "optimum.exporters.onnx", "-m"]
    builder = [sys.argv[1], "-m", "onnxruntime_genai.models.builder", "-e", "cpu", "-i"]
    for name, command in {
        "optimum": [*optimum, llama, "--task", "text-generation-with-past"],
        "optimum-no-cache": [*optimum, DATA / "tiny-gpt2", "--task", "text-generation"],
        "genai": [*builder, llama, "-c", scratch / "cache", "-p", "fp32", "-o"],
        "genai-int4": [*builder, llama, "-c", scratch / "cache", "-p", "int4", "-o"],
    }.items():
        subprocess.run([*map(str, command), str(scratch / name)], check=True)
        keep(scratch / name, name)
    quantize_dynamic(EXPORTS / "optimum" / "model.onnx", scratch / "optimum" / "model.onnx")
    keep(scratch / "optimum", "optimum-dynamic")
    lines = [json.dumps(own_logits(name), separators=(",", ":")) + "\n" for name in ("genai-int4", "optimum-dynamic")]
    (DATA / "exports.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
