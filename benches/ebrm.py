"""Planning 1,000 examples from saved weights, beside the same batched computation in PyTorch.

Usage: python benches/ebrm.py
"""

import math
import tempfile
import time
from pathlib import Path

import torch
from harness import cotlake, rows, verdict
from safetensors.torch import load_file
from torch import Tensor

LENGTH, ITERATIONS, STEP, NOISE, ROUNDS = 8, 50, 0.01, 0.005, 3
Weights = dict[str, Tensor]


def network(weights: Weights, name: str, x: Tensor) -> Tensor:
    for layer in range(sum(key.startswith(name) for key in weights) // 2):
        weight, bias = weights[f"{name}.{layer}.weight"], weights[f"{name}.{layer}.bias"]
        x = torch.nn.functional.linear(x.relu() if layer else x, weight.T, bias)
    return x


def plan(weights: Weights, h: Tensor, noise: float) -> Tensor:
    anchors = h[:, None].expand(-1, LENGTH, -1)
    z = anchors.clone()
    for _ in range(ITERATIONS):
        z.requires_grad_()
        step = network(weights, "step", torch.cat([anchors, z], -1))
        transition = network(weights, "transition", torch.cat([z[:, :-1], z[:, 1:]], -1))
        smoothness = z.diff(dim=1).square().sum(-1, keepdim=True)
        terms = torch.cat([term.mean(1) for term in (step, transition, smoothness)], -1)
        (gradient,) = torch.autograd.grad(network(weights, "mixer", terms).sum(), z)
        z = z.detach() - STEP * gradient / gradient.norm(dim=(1, 2), keepdim=True).clamp(min=1)
        z += noise * math.sqrt(2 * STEP) * torch.randn_like(z)
    return z


def peer_seconds(weights: Weights, h: Tensor, batch: int) -> float:
    start = time.perf_counter()
    for part in h.split(batch):
        plan(weights, part, NOISE)
    return time.perf_counter() - start


def main(store: Path) -> None:
    train = ["train", "ebrm", "--store", store, "--task", "logic", "--start", "all", "--epochs", 3]
    train += ["--test-examples", 1000]
    cotlake(*train, "--run", "calm", "--test-noise", 0)
    weights = load_file(store / rows("sql", store, "SELECT weights FROM ebrm_runs")[0]["weights"])
    h = torch.tensor([row["h"] for row in rows("sql", store, "SELECT h FROM ebrm_examples ORDER BY example")])
    points = f"SELECT z FROM ebrm_trajectories WHERE iteration = {ITERATIONS} ORDER BY example, step"
    ours = torch.tensor([row["z"] for row in rows("sql", store, points)]).view(len(h), LENGTH, -1)
    travel, apart = ((ours - other).norm(dim=(1, 2)).median() for other in (h[:, None], plan(weights, h, 0)))
    print(f"without noise a trajectory travels {travel:.3f} and ends {apart:.1e} from PyTorch's (medians)")
    assert apart < 0.01 * travel

    own, peers = math.inf, dict.fromkeys([1000, 250, 64], math.inf)
    for turn in range(ROUNDS):
        own = min(own, cotlake(*train, "--run", f"timed-{turn}").seconds)
        peers = {batch: min(best, peer_seconds(weights, h, batch)) for batch, best in peers.items()}
    print(f"cotlake, with decoding and storing every iteration: {own:.2f} s")
    for batch, seconds in peers.items():
        print(f"PyTorch on {torch.get_num_threads()} threads, {batch} at a time: {seconds:.2f} s")
    verdict(f"ratio {min(peers.values()) / own:.2f}, target 1", min(peers.values()) >= own)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "store")
