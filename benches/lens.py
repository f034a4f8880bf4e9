"""`measure lens` at all layers, beside a `transformers` loop that reuses its KV cache.

Usage: python benches/lens.py
"""

from typing import Any

import torch
from prefixes import compare

QUERY = """
    SELECT ln(probability) AS value FROM (
        SELECT trace_id, step, layer, probability FROM lens
        UNION ALL SELECT trace_id, -1, layer, probability_before FROM lens WHERE step = 0
    ) l JOIN traces t ON t.trace_id = l.trace_id ORDER BY CAST(id AS INT), step, layer
"""


def read(model: Any, cache: Any, tokens: torch.Tensor, answer: list[int]) -> list[float]:
    """It applies the head once, to all layers at only the answer's positions."""
    layers = model.model(tokens, past_key_values=cache, output_hidden_states=True).hidden_states
    states = torch.stack([layer[0, -len(answer) :] for layer in layers])
    logits = model.lm_head(torch.cat([model.model.norm(states[:-1]), states[-1:]]))
    return list(logits.float().log_softmax(-1)[:, range(len(answer)), answer].sum(-1).tolist())


if __name__ == "__main__":
    compare("lens", QUERY, read, target=1)
