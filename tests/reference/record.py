"""Writes the tiny checkpoint and the values that the tests compare with, into tests/data.

Everything here comes from `transformers` and scikit-learn, and nothing from cotlake.
Run it with the packages of benches/requirements.txt: python tests/reference/record.py
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn import metrics
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

DATA = Path(__file__).parent.parent / "data"
TINY = DATA / "tiny-llama"
TRACES = [json.loads(line) for line in (DATA / "traces.jsonl").read_text().splitlines()]
TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}[{{ turn.role }}] {{ turn.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]\n{% endif %}"
)
GAMMA = 0.8


def write_tiny_checkpoint() -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=330, special_tokens=["<s>", "</s>"], initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
    )
    tokenizer.train_from_iterator([row["question"] + response_of(row) for row in TRACES], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=336,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=6,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=512,
        initializer_range=0.25,
        bos_token_id=0,
        eos_token_id=1,
    )
    model = LlamaForCausalLM(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name:
                weight.uniform_(0.5, 1.5)
        # A likely end token gives responses of uneven length.
        model.lm_head.weight[1] *= 1.6
    model.to(torch.bfloat16).save_pretrained(TINY)
    tokenizer.save(str(TINY / "tokenizer.json"), pretty=False)
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "chat_template": TEMPLATE,
    }
    (TINY / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")


def response_of(row: dict[str, Any]) -> str:
    return str(row.get("response") or "\n".join(row["steps"]))


def prompt_of(tokenizer: Any, question: str) -> list[int]:
    if not tokenizer.chat_template:
        return list(tokenizer(question + "\n")["input_ids"])
    turns = [{"role": "user", "content": question}]
    text = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    return list(tokenizer(text, add_special_tokens=False)["input_ids"])


def motion(path: np.ndarray) -> tuple[float, float, float]:
    """Momentum, curvature and the chord that scales them."""
    chord = float(np.linalg.norm(path[-1] - path[0]))
    first, second = (np.linalg.norm(np.diff(path, n, axis=0), axis=1).sum() for n in (1, 2))
    return float(first / chord), float(second / chord), chord


def angle(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.arccos(a @ b / np.linalg.norm(a) / np.linalg.norm(b)))


def values_of(model: Any, tokenizer: Any, row: dict[str, Any]) -> dict[str, Any]:
    prompt, text = prompt_of(tokenizer, row["question"]), response_of(row)
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    ids = prompt + encoded["input_ids"]
    start = text.index("<think>") + len("<think>") if "<think>" in text else 0
    end = text.index("</think>") if "</think>" in text else len(text)
    anchors = [b - len(text[a:b].lstrip()) if text[a:b].strip() else a for a, b in encoded["offset_mapping"]]
    span = np.array([len(prompt) + i for i, anchor in enumerate(anchors) if start <= anchor < end])
    with torch.no_grad():
        output = model(torch.tensor([ids], device=model.device), output_hidden_states=True)
    states = torch.cat(output.hidden_states).cpu().double().numpy()
    logits = output.logits[0].cpu().double()
    log_p = logits.log_softmax(-1)
    entropies = -(log_p.exp() * log_p).sum(-1).numpy()

    def kinetics(path: np.ndarray, positions: np.ndarray) -> float:
        scored = positions[positions >= len(prompt)]
        return sum(motion(path)[:2]) - GAMMA * float(entropies[scored - 1].mean())

    path = states[:, span].mean(1)
    momentum, curvature, chord = motion(path)
    entropy = float(entropies[span - 1].mean())
    lengths = np.linalg.norm(np.diff(path, axis=0), axis=1) / chord
    turns = np.array([angle(a, b) for a, b in zip(path, path[1:], strict=False)]) / angle(path[0], path[-1])
    whole, earlier, later = np.arange(len(prompt), len(ids)), span - 1, (span + 1)[span + 1 < len(ids)]
    third = (len(path) - 1) // 3
    before = torch.tensor(span - 1)
    scores = {
        "kinetics": kinetics(path, span),
        "coe_r": lengths.mean() - turns.mean(),
        "coe_c": abs((lengths * np.exp(1j * turns)).mean()),
        "entropy": -entropy,
        "max_prob": log_p[before].exp().max(-1).values.mean(),
        "logprob": log_p[before, torch.tensor(ids)[span]].mean(),
        "temp_scaled": (logits[before] / 0.7).softmax(-1).max(-1).values.mean(),
        "logit_energy": (0.7 * (logits[before] / 0.7).logsumexp(-1)).mean(),
        "self_certainty": -log_p[before].mean() - np.log(logits.shape[-1]),
        "length": -len(span),
        "momentum": momentum,
        "curvature": curvature,
        "kinetics_unnormalised": (momentum + curvature) * chord - GAMMA * entropy,
        "kinetics_last_token": kinetics(states[:, span[-1]], span),
        "kinetics_whole_response": kinetics(states[:, whole].mean(1), whole),
        "kinetics_query_entropy": momentum + curvature - GAMMA * entropies[len(prompt) - 1],
        "kinetics_early_layers": kinetics(path[: third + 1], span),
        "kinetics_middle_layers": kinetics(path[third : 2 * third + 1], span),
        "kinetics_late_layers": kinetics(path[2 * third :], span),
        "kinetics_span_earlier": kinetics(states[:, earlier].mean(1), earlier),
        "kinetics_span_later": kinetics(states[:, later].mean(1), later),
    }
    return {
        "id": row["id"],
        "prompt_tokens": len(prompt),
        "response_tokens": len(ids) - len(prompt),
        "reasoning_tokens": len(span),
        "first_state_norms": [round(float(n), 5) for n in np.linalg.norm(states[:, len(prompt)], axis=1)],
        "scores": {name: float(f"{float(value):.7g}") for name, value in scores.items()},
    }


def record_model(name: str, file: str) -> None:
    tokenizer = PreTrainedTokenizerFast.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    lines = []
    for row in TRACES:
        values = values_of(model, tokenizer, row)
        prompt = torch.tensor([prompt_of(tokenizer, row["question"])])
        for key, penalty in [("greedy", 1.0), ("penalised", 1.5)]:
            written = model.generate(prompt, do_sample=False, max_new_tokens=24, repetition_penalty=penalty)
            values[key] = [token for token in written[0, prompt.shape[1] :].tolist() if token != tokenizer.eos_token_id]
        lines.append(json.dumps(values) + "\n")
    (DATA / file).write_text("".join(lines))


def record_metrics() -> None:
    random = np.random.default_rng(0)
    lines = []
    for size, levels in [(12, 2), (40, 5), (60, 12), (90, 1000)]:
        labels = random.random(size) < 0.45
        scores = random.integers(0, levels, size) + labels * random.integers(0, 1 + levels // 2, size)
        false_rate, true_rate, _ = metrics.roc_curve(labels, scores, drop_intermediate=False)
        precision, recall, _ = metrics.precision_recall_curve(labels, scores)
        case = {
            "scores": scores.tolist(),
            "labels": labels.astype(int).tolist(),
            "auroc": metrics.roc_auc_score(labels, scores),
            "aupr": metrics.average_precision_score(labels, scores),
            "fpr95": false_rate[np.argmax(true_rate >= 0.95)],
            "trapezoid_aupr": metrics.auc(recall, precision),
            "interpolated_fpr95": np.interp(0.95, true_rate, false_rate),
        }
        lines.append(json.dumps(case) + "\n")
    (DATA / "scikit-learn.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    write_tiny_checkpoint()
    record_model(str(TINY), "tiny-llama.jsonl")
    record_model("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2-135m-instruct.jsonl")
    record_metrics()
