"""The machine's limits for a model: the best rates of large matrix products, and of reading memory.

Usage: python benches/machine.py
"""

import timeit
from typing import Any

import torch

SIZE = 3072


def rate(matrix: Any) -> float:
    return 2 * SIZE**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5)) / 1e9


if __name__ == "__main__":
    square, large = torch.rand(SIZE, SIZE), torch.ones(500_000_000)
    print(f"bf16, PyTorch: {rate(square.bfloat16()):.0f} GFLOP/s")
    print(f"float32, PyTorch: {rate(square):.0f} GFLOP/s; numpy: {rate(square.numpy()):.0f} GFLOP/s")
    print(f"memory: {large.nbytes / min(timeit.repeat(large.sum, number=1, repeat=5)) / 1e9:.0f} GB/s")
