"""The machine's limit for a model: PyTorch's best rate on a large product of float32 matrices, and numpy's.

Usage: python benches/machine.py
"""

import timeit
from typing import Any

import torch

SIZE = 3072


def rate(matrix: Any) -> float:
    return 2 * SIZE**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=8)) / 1e9


if __name__ == "__main__":
    square = torch.rand(SIZE, SIZE)
    print(f"PyTorch: {rate(square):.0f} GFLOP/s; numpy: {rate(square.numpy()):.0f} GFLOP/s")
