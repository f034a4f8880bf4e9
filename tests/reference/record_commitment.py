"""Writes the values that the tests of the lens and the interventions compare with.

They come from `transformers` with hooks on its blocks, one prefix at a time and with no cache.
Run it after record_steps.py: python tests/reference/record_commitment.py
"""

import json
from collections.abc import Callable
from typing import Any

import torch
from record import DATA, TRACES
from record_steps import MODELS, contexts, encode
from transformers import AutoModelForCausalLM, AutoTokenizer

IDS = ["plain", "wrong", "tagged", "steps"]
COPY_PROMPT = "pear -> pear\n47 -> 47\nriver -> river\n?"
# A layer, a position, and what becomes of the state there.
Patch = tuple[int, int, Callable[[torch.Tensor], torch.Tensor]]


class Hooked:
    def __init__(self, source: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(source)
        self.model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        body = self.model.base_model
        self.blocks, self.norm = (body.h, body.ln_f) if hasattr(body, "h") else (body.layers, body.norm)
        self.layer = len(self.blocks) * 4 // 5

    def states(self, tokens: list[int], patch: Patch | None = None) -> torch.Tensor:
        """The residual stream as each block and the final norm receive it."""
        layers: list[torch.Tensor] = []

        def tap(_: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
            stream = arguments[0].clone()
            if patch and patch[0] == len(layers):
                stream[0, patch[1]] = patch[2](stream[0, patch[1]])
            layers.append(stream[0])
            return (stream, *arguments[1:])

        hooks = [module.register_forward_pre_hook(tap) for module in [*self.blocks, self.norm]]
        self.model(torch.tensor([tokens]), use_cache=False)
        for hook in hooks:
            hook.remove()
        return torch.stack(layers)

    def read(self, states: torch.Tensor, answer: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        log_p = self.model.lm_head(self.norm(states)).log_softmax(-1)
        return log_p[..., range(len(answer)), answer].sum(-1), (log_p.argmax(-1) == torch.tensor(answer)).all(-1)

    def copied(self, state: torch.Tensor) -> torch.Tensor:
        return self.states(self.tokenizer(COPY_PROMPT).input_ids, (self.layer, -1, lambda _: state))[-1, -1]

    def greedy(self, context: list[int]) -> str:
        written = self.model.generate(torch.tensor([context]), max_new_tokens=4, do_sample=False, pad_token_id=0)
        return str(self.tokenizer.decode(written[0, len(context) :], skip_special_tokens=True))


class Trace:
    def __init__(self, hooked: Hooked, row: dict[str, Any]) -> None:
        self.id, self.answer = row["id"], encode(hooked.tokenizer, " " + row["answer"])
        self.telling = int(not hooked.tokenizer.decode(self.answer[:1]).strip())
        self.contexts = contexts(hooked.tokenizer, row, "The answer is")
        whole = [hooked.states(context + self.answer[:-1])[:, -len(self.answer) :] for context in self.contexts]
        self.states = torch.stack(whole)
        self.log_p, self.correct = hooked.read(self.states, self.answer)


def ablation(hooked: Hooked, trace: Trace, others: list[Trace], threshold: float) -> dict[str, Any] | None:
    states = torch.cat([other.states[1:, hooked.layer, other.telling] for other in others])
    committed = torch.cat([other.log_p[1:, -1].exp() > threshold for other in others])
    own = (trace.log_p[1:, -1].exp() > threshold).nonzero()
    if not len(own) or committed.all() or not committed.any():
        return None
    prefix, origin = int(own[0]) + 1, states[~committed].mean(0)
    unit = torch.nn.functional.normalize(states[committed].mean(0) - origin, dim=0)
    patch: Patch = (hooked.layer, trace.telling - len(trace.answer), lambda h: h - (h - origin) @ unit * unit)
    last = hooked.states(trace.contexts[prefix] + trace.answer[:-1], patch)[-1, -len(trace.answer) :]
    return {"prefix": prefix, "logprob": round(float(hooked.read(last, trace.answer)[0]), 5)}


@torch.no_grad()
def record(name: str) -> list[dict[str, Any]]:
    hooked = Hooked(MODELS[name])
    traces = [Trace(hooked, row) for row in TRACES if row["id"] in IDS]
    # A random model never passes 0.3, so its threshold lies between its two middle probabilities.
    ordered = torch.cat([trace.log_p[1:, -1] for trace in traces]).sort().values
    threshold = 0.3 if name == "smollm2" else float(ordered[len(ordered) // 2 :][:2].mean().exp())
    lines = []
    for trace in traces:
        copied = [torch.stack([hooked.copied(state) for state in step[hooked.layer]]) for step in trace.states[1:]]
        values = {
            "lens": trace.log_p.double().round(decimals=5).tolist(),
            "correct": [layers.nonzero().flatten().tolist() for layers in trace.correct],
            "patchscopes": hooked.read(torch.stack(copied), trace.answer)[0].double().round(decimals=5).tolist(),
            "ablation": ablation(hooked, trace, [other for other in traces if other is not trace], threshold),
            "forced": [hooked.greedy(context) for context in trace.contexts],
        }
        lines.append({"model": name, "id": trace.id, "threshold": threshold, **values})
    return lines


if __name__ == "__main__":
    rows = [row for name in MODELS for row in record(name)]
    (DATA / "commitment.jsonl").write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))
