"""`measure answers`, beside a `transformers` loop that reuses its KV cache.

Usage: python benches/answers.py
"""

from typing import Any

import torch
from prefixes import compare

QUERY = "SELECT answer_logprob AS value FROM answers JOIN traces USING (trace_id) ORDER BY CAST(id AS INT), prefix"


def read(model: Any, cache: Any, tokens: torch.Tensor, answer: list[int]) -> list[float]:
    """It is spared the logits that it does not need."""
    logits = model(tokens, past_key_values=cache, logits_to_keep=len(answer)).logits
    return [float(logits[0].float().log_softmax(-1)[range(len(answer)), answer].sum())]


if __name__ == "__main__":
    compare("answers", QUERY, read, target=1.5)
