"""The machine's limits for a model: the rates of bf16 arithmetic, of large matrix products, and of reading memory.

Usage: python benches/machine.py, on Linux with a C compiler.
"""

import os
import subprocess
import tempfile
import timeit
from pathlib import Path
from typing import Any

import torch

SIZE = 3072
# Each thread runs AVX-512's bf16 product, of 64 operations, on 24 registers and reads no memory.
ROUNDS, REGISTERS = 50_000_000, 24
PRODUCTS = "".join(f"vdpbf16ps %zmm30, %zmm31, %zmm{at};" for at in range(REGISTERS))
LOOP = f"""int main(void) {{
    _Pragma("omp parallel") for (long at = 0; at < {ROUNDS}; at++)
        __asm__ volatile("{PRODUCTS}");
}}"""


def peak_rate() -> float:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "loop"
        subprocess.run(["cc", "-O2", "-fopenmp", "-xc", "-", "-o", program], input=LOOP, text=True, check=True)
        seconds = min(timeit.repeat(lambda: subprocess.run(program, check=True), number=1, repeat=5))
    return 64 * REGISTERS * ROUNDS * len(os.sched_getaffinity(0)) / seconds / 1e9


def rate(matrix: Any) -> float:
    return 2 * SIZE**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5)) / 1e9


if __name__ == "__main__":
    square, large = torch.rand(SIZE, SIZE), torch.ones(500_000_000)
    if "avx512_bf16" in Path("/proc/cpuinfo").read_text():
        print(f"bf16, on registers alone: {peak_rate():.0f} GFLOP/s")
    print(f"bf16, PyTorch: {rate(square.bfloat16()):.0f} GFLOP/s")
    print(f"float32, PyTorch: {rate(square):.0f} GFLOP/s; numpy: {rate(square.numpy()):.0f} GFLOP/s")
    print(f"memory: {large.nbytes / min(timeit.repeat(large.sum, number=1, repeat=5)) / 1e9:.0f} GB/s")
