"""A whole dump with --keep steps, beside a `transformers` script that saves the same.

Usage: python benches/dump.py FILE QUESTIONS
"""

import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from harness import MODEL, Row, cotlake, rows, verdicts, warm_up
from peer import load

TARGET, LOADING_SECONDS, MEMORY_ALLOWANCE = 1.5, 3, 1e9
ROUNDS = 3


def pooled_table(trace_id: int, states: torch.Tensor, spans: list[torch.Tensor]) -> pa.Table:
    layers, _, width = states.shape
    means = torch.cat([states[:, span].mean(1) for span in spans]).cpu().numpy()
    lasts = torch.cat([states[:, span[-1]] for span in spans]).cpu().numpy()
    return pa.table(
        {
            "trace_id": np.full(len(means), trace_id),
            "layer": np.tile(np.arange(layers), len(spans)),
            "span": np.repeat(np.arange(len(spans)), layers),
            "mean": pa.FixedSizeListArray.from_arrays(means.ravel(), width),
            "last": pa.FixedSizeListArray.from_arrays(lasts.ravel(), width),
        }
    )


def token_table(trace_id: int, logits: torch.Tensor, ids: torch.Tensor) -> pa.Table:
    log_p = logits.log_softmax(-1)
    top = logits.topk(5)
    cooled = (logits / 0.7).logsumexp(-1)
    columns = {
        "logprob": log_p.gather(1, ids[:, None])[:, 0],
        "entropy": -(log_p.exp() * log_p).sum(-1),
        "max_prob": log_p.gather(1, top.indices[:, :1])[:, 0].exp(),
        "temp_scaled": (top.values[:, 0] / 0.7 - cooled).exp(),
        "logit_energy": 0.7 * cooled,
        "self_certainty": -log_p.mean(-1) - np.log(logits.shape[-1]),
    }
    table = {name: values.cpu().numpy() for name, values in columns.items()}
    table["top_ids"] = pa.FixedSizeListArray.from_arrays(top.indices.cpu().numpy().ravel(), 5)
    return pa.table({"trace_id": np.full(len(ids), trace_id), **table})


@torch.inference_mode()
def peer(model: Any, tokenizer: Any, traces: list[Row], batch_size: int, out: Path) -> float:
    """Dumps the traces, in batches of like length, and returns the tokens a second."""
    start = time.perf_counter()
    encoded = []
    for trace in traces:
        prompt = tokenizer(trace["prompt"], add_special_tokens=False)["input_ids"]
        response = tokenizer(trace["response"], add_special_tokens=False, return_offsets_mapping=True)
        ends = list(accumulate(len(step) for step in trace["steps"]))
        steps = np.searchsorted(ends, [begin for begin, _ in response["offset_mapping"]], side="right")
        encoded.append((trace["trace_id"], len(prompt), torch.tensor(prompt + response["input_ids"]), steps))
    encoded.sort(key=lambda item: len(item[2]))
    pooled, tokens = [], []
    for at in range(0, len(encoded), batch_size):
        batch = encoded[at : at + batch_size]
        # Padding on the right needs no mask in a causal model.
        padded = torch.nn.utils.rnn.pad_sequence([item[2] for item in batch], batch_first=True)
        output = model.model(padded.to(model.device), output_hidden_states=True, use_cache=False)
        for row, (trace_id, first, ids, steps) in enumerate(batch):
            states = torch.stack([layer[row] for layer in output.hidden_states]).float()
            spoken = torch.arange(first, len(ids))
            spans = [torch.arange(first), spoken, *(spoken[steps == step] for step in np.unique(steps))]
            pooled.append(pooled_table(trace_id, states, spans))
            logits = model.lm_head(output.last_hidden_state[row, first - 1 : len(ids) - 1])
            tokens.append(token_table(trace_id, logits.float(), ids[first:].to(model.device)))
    for name, tables in [("pooled", pooled), ("tokens", tokens)]:
        pq.write_table(pa.concat_tables(tables), out / f"{name}.parquet", compression="none", use_dictionary=False)
    return sum(len(item[2]) for item in encoded) / (time.perf_counter() - start)


def peer_rates(model: Any, tokenizer: Any, traces: list[Row], out: Path) -> dict[int, float]:
    """The peer's tokens a second at each batch size, which doubles for as long as that gains."""
    size = 2
    rates = {size: peer(model, tokenizer, traces, size, out) for size in (1, 2)}
    while rates[size] == max(rates.values()) and size < len(traces):
        size *= 2
        rates[size] = peer(model, tokenizer, traces, size, out)
    return rates


def stored_traces(store: Path) -> list[Row]:
    return rows(
        "sql",
        store,
        """SELECT trace_id, prompt, response, prompt_tokens + response_tokens AS tokens, steps FROM traces
           JOIN (SELECT trace_id, array_agg(text ORDER BY step) AS steps FROM steps GROUP BY trace_id) s
           USING (trace_id) ORDER BY trace_id""",
    )


def main(source: str, questions: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch, store = Path(folder), Path(folder) / "store"
        loading = warm_up(scratch)
        flags = ["--model", MODEL, "--input", source, "--keep", "steps", "--limit", questions]
        peak_bytes = cotlake("dump", "--store", store, *flags).peak_bytes
        traces = stored_traces(store)
        tokens = sum(trace["tokens"] for trace in traces)
        model, tokenizer = load()
        rates = peer_rates(model, tokenizer, traces, scratch)
        best = max(rates, key=rates.__getitem__)
        print(f"{len(traces)} traces, {tokens} tokens; transformers is fastest in batches of {best}")
        # The machine's speed drifts, so the two take turns and the median round counts.
        ratios = []
        for turn in range(ROUNDS):
            ours = tokens / cotlake("dump", "--store", scratch / str(turn), *flags).seconds
            theirs = peer(model, tokenizer, traces, best, scratch)
            print(f"cotlake, with loading the model: {ours:.0f} tokens/s; transformers, already loaded: {theirs:.0f}")
            ratios.append(ours / theirs)
        mean_entropy = rows("sql", store, "SELECT avg(entropy) AS value FROM tokens")[0]["value"]
        assert np.isclose(pq.read_table(scratch / "tokens.parquet")["entropy"].to_numpy().mean(), mean_entropy, 0.02)
    ratio = float(np.median(ratios))
    weights = 2 * model.num_parameters()
    peak = f"peak {peak_bytes / 1e9:.2f} GB, beside {weights / 1e9:.2f} GB of bf16 weights"
    verdicts(
        (f"{ratio:.2f} times; target {TARGET}", ratio >= TARGET),
        (f"{peak}; target 1 GB more", peak_bytes < weights + MEMORY_ALLOWANCE),
        (f"a dump of two tokens takes {loading:.1f} s; target {LOADING_SECONDS}", loading <= LOADING_SECONDS),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
