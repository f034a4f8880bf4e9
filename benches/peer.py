"""`transformers` at its fastest ordinary settings on this machine."""

import timeit
from typing import Any

import torch
from harness import MODEL
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

ROWS, INPUTS, OUTPUTS = 512, 2048, 8192


def product_rate(dtype: torch.dtype) -> float:
    """PyTorch's best GFLOP/s on a product of the size that a model of a few billion weights has."""
    rows, weights = torch.rand(ROWS, INPUTS, dtype=dtype), torch.rand(OUTPUTS, INPUTS, dtype=dtype)
    seconds = min(timeit.repeat(lambda: torch.nn.functional.linear(rows, weights), number=1, repeat=5))
    return 2 * ROWS * INPUTS * OUTPUTS / seconds / 1e9


def load(dtype: torch.dtype | None = None) -> tuple[Any, Any]:
    """The model and its tokenizer. The default type is whichever of bf16 and float32 multiplies faster here."""
    dtype = dtype or max(torch.bfloat16, torch.float32, key=product_rate)
    print(f"{MODEL}; transformers runs in {dtype}")
    # AutoTokenizer would rebuild SmolLM2's tokenizer without its rule for digits.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype)
    with torch.inference_mode():
        # The first call reads the weights from their file, which is part of loading.
        model(torch.arange(16)[None])
    return model, tokenizer
