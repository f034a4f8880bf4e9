"""A model's trace scores in f32 beside `transformers` in float32, and in other precisions beside f32.

Usage: python benches/agreement.py FILE QUESTIONS [PRECISION ...], for a file that has responses.
"""

import sys
import tempfile
from pathlib import Path

import torch
from harness import MODEL, PROJECT, cotlake, rows, verdicts
from peer import load
from scipy.stats import spearmanr

sys.path.append(str(PROJECT / "tests" / "reference"))
from record import values_of

PEER_TRACES, TOLERANCE, CORRELATION = 3, 1e-3, 0.995
# For each method, the value of each trace.
Scores = dict[str, dict[int, float]]


def scores(store: Path, source: str, questions: str, precision: str) -> Scores:
    flags = ["--keep", "tokens", "--limit", questions, "--precision", precision]
    run = cotlake("dump", "--model", MODEL, "--input", source, "--store", store, *flags)
    print(f"{precision}: {run.seconds:.0f} s, with any conversion, and a peak of {run.peak_bytes / 1e9:.2f} GB")
    cotlake("features", store, "--method", "ablations")
    found: Scores = {}
    for row in rows("sql", store, "SELECT method, trace_id, value FROM scores ORDER BY trace_id"):
        found.setdefault(row["method"], {})[row["trace_id"]] = row["value"]
    return found


def beside_transformers(store: Path, ours: Scores) -> tuple[list[str], float]:
    """The methods that the reference computes, and the largest difference in any of them.

    A difference is relative to a score above 1. Smaller ones are sums whose terms may cancel almost wholly.
    """
    model, tokenizer = load(torch.float32)
    query = f"SELECT trace_id, id, question, response FROM traces ORDER BY trace_id LIMIT {PEER_TRACES}"
    errors: dict[str, float] = {}
    for row in rows("sql", store, query):
        for method, value in values_of(model, tokenizer, row)["scores"].items():
            error = abs(ours[method][row["trace_id"]] - value) / max(1, abs(value))
            errors[method] = max(errors.get(method, 0), error)
    return list(errors), max(errors.values())


def main(scratch: Path, source: str, questions: str, *precisions: str) -> None:
    exact = scores(scratch / "f32", source, questions, "f32")
    # These run before the peer is loaded, since a child process counts its parent's memory in its peak.
    others = {name: scores(scratch / name, source, questions, name) for name in precisions or ["bf16"]}
    methods, error = beside_transformers(scratch / "f32", exact)
    results = [
        (f"{len(methods)} scores of {PEER_TRACES} traces within {error:.1e} of transformers", error <= TOLERANCE)
    ]
    for precision, rounded in others.items():
        ranks = {name: spearmanr([*exact[name].values()], [*rounded[name].values()]).statistic for name in methods}
        print(precision, ", ".join(f"{name} {value:.4f}" for name, value in ranks.items()))
        if precision == "bf16":
            lowest, traces = min(ranks.values()), len(exact["kinetics"])
            results.append(
                (f"bf16's lowest rank correlation on {traces} traces is {lowest:.4f}", lowest >= CORRELATION)
            )
    verdicts(*results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *sys.argv[1:])
