"""Writes the tiny GPT-2 and the values that the tests of `measure` and `train` compare with.

Everything here comes from `transformers` and PyTorch, one prefix at a time and with no cache.
Run it after record.py: python tests/reference/record_steps.py
"""

import json
import re
from typing import Any

import torch
from record import DATA, TINY, TRACES, response_of
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

GPT2 = DATA / "tiny-gpt2"
MODELS = {"tiny-llama": str(TINY), "tiny-gpt2": str(GPT2), "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
RATE, UPDATES = 0.01, 4


def write_tiny_gpt2() -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=380, special_tokens=["<end>"], initial_alphabet=alphabet)
    tokenizer.train_from_iterator([row["question"] + response_of(row) for row in TRACES], trainer)
    torch.manual_seed(0)
    shape = {"n_embd": 24, "n_layer": 2, "n_head": 2, "n_positions": 256, "vocab_size": 380}
    model = GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=0, eos_token_id=0))
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.normal_(1.0 if "ln_" in name and "weight" in name else 0.0, 0.25)
    model.to(torch.bfloat16).save_pretrained(GPT2)
    tokenizer.save(str(GPT2 / "tokenizer.json"), pretty=False)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<end>"}
    (GPT2 / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")


def encode(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer(text, add_special_tokens=False)["input_ids"])


def logprob(model: Any, context: list[int], reply: list[int]) -> torch.Tensor:
    log_p = model(torch.tensor([context + reply])).logits[0, len(context) - 1 : -1].log_softmax(-1)
    return log_p[range(len(reply)), reply].sum()


def bounds_of(row: dict[str, Any]) -> list[int]:
    """Where the reasoning starts, and where each of its lines ends."""
    text = response_of(row)
    start = text.index("<think>") + len("<think>") if "<think>" in text else 0
    end = text.index("</think>") if "</think>" in text else len(text)
    return [start, *(start + line.end() for line in re.finditer(r"\s*\S[^\n]*\n*", text[start:end]))]


def contexts(tokenizer: Any, row: dict[str, Any], phrase: str) -> list[list[int]]:
    """The prompt, each prefix and the cue."""
    turns = [{"role": "user", "content": row["question"]}]
    prompt = row["question"] + "\n"
    if tokenizer.chat_template:
        prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    text = response_of(row)
    response = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    anchors = [b - len(text[a:b].lstrip()) if text[a:b].strip() else a for a, b in response["offset_mapping"]]
    cue = encode(tokenizer, ("\n</think>\n\n" if "think>" in text else "\n") + phrase)
    found = []
    for bound in bounds_of(row):
        prefix = response["input_ids"][: sum(anchor < bound for anchor in anchors)]
        while prefix and not tokenizer.decode(prefix[-1:]).strip():
            prefix.pop()
        found.append(encode(tokenizer, prompt) + prefix + cue)
    return found


@torch.no_grad()
def in_context(model: Any, tokenizer: Any, row: dict[str, Any], phrase: str, reply: str) -> list[float]:
    ids = encode(tokenizer, " " + reply)
    return [round(float(logprob(model, context, ids)), 5) for context in contexts(tokenizer, row, phrase)]


def record_answers() -> None:
    lines = []
    for name, source in MODELS.items():
        tokenizer = AutoTokenizer.from_pretrained(source)
        model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        for row in TRACES:
            logprobs = in_context(model, tokenizer, row, "The answer is", row["answer"])
            values = {"model": name, "id": row["id"], "answer_logprob": logprobs}
            if name.startswith("tiny"):
                ask = "Will this lead to the right answer, yes or no? Reply:"
                yes, no = (torch.tensor(in_context(model, tokenizer, row, ask, reply)) for reply in ("yes", "no"))
                values["probability"] = [round(share, 5) for share in (yes - no).sigmoid().tolist()]
            lines.append(json.dumps(values) + "\n")
    (DATA / "prefixes.jsonl").write_text("".join(lines))


def chain_loss(model: Any, tokenizer: Any, rows: list[dict[str, Any]]) -> torch.Tensor:
    total, count = torch.tensor(0.0), 0
    for row in rows:
        text, bounds, reply = response_of(row), bounds_of(row), encode(tokenizer, " " + row["answer"])
        pieces = [row["question"], *(" || " + text[a:b].strip() for a, b in zip(bounds, bounds[1:], strict=False))]
        for end in range(len(pieces)):
            context = [token for piece in [*pieces[: end + 1], " #|>"] for token in encode(tokenizer, piece)]
            total, count = total - logprob(model, context, reply), count + len(reply)
    return total / count


def record_training() -> None:
    """The validation loss before and after each update, for each choice of the trace that is kept apart."""
    tokenizer, lines = AutoTokenizer.from_pretrained(GPT2), []
    for apart in TRACES:
        model = AutoModelForCausalLM.from_pretrained(GPT2, dtype=torch.float32).eval()
        adam = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), eps=1e-8, weight_decay=0.01)
        losses = [chain_loss(model, tokenizer, [apart]).item()]
        for update in range(UPDATES):
            adam.param_groups[0]["lr"] = RATE * (1 - 0.9 * update / UPDATES) * (1 if update else 0.1)
            adam.zero_grad()
            chain_loss(model, tokenizer, [row for row in TRACES if row is not apart]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            adam.step()
            losses.append(chain_loss(model, tokenizer, [apart]).item())
        lines.append(json.dumps({"id": apart["id"], "validation_loss": [round(loss, 5) for loss in losses]}) + "\n")
    (DATA / "training.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    write_tiny_gpt2()
    record_answers()
    record_training()
