"""`store.states` of one layer of 1 GB, beside pyarrow with `frombuffer`. It needs the wheel.

Usage: python benches/states.py. The store is imported from random states as wide as a model of 8B has.
"""

import json
import shutil
import tempfile
import timeit
from pathlib import Path

import cotlake
import numpy as np
import pyarrow.parquet as pq
from harness import TINY, verdict, write_rows
from numpy.typing import NDArray
from safetensors.numpy import save_file
from tokenizers import Tokenizer

WIDTH, LAYER_BYTES, ROUNDS = 4096, 1e9, 7
LAYER = 1


def imported(scratch: Path) -> cotlake.Store:
    model = Path(shutil.copytree(TINY, scratch / "model"))
    config = json.loads((model / "config.json").read_text()) | {"hidden_size": WIDTH, "num_hidden_layers": 1}
    (model / "config.json").write_text(json.dumps(config))
    tokenizer, response = Tokenizer.from_file(str(model / "tokenizer.json")), "Check the sum.\n" * 40
    prompt, own = (tokenizer.encode(text, add_special_tokens=False).ids for text in ("Sum:", response))
    states = np.random.default_rng(0).standard_normal((len(prompt + own), 2, WIDTH), dtype=np.float32)
    save_file({"token_ids": np.array(prompt + own), "hidden_states": states}, scratch / "states.safetensors")
    count = int(LAYER_BYTES / (4 * WIDTH * len(own))) + 1
    rows = [{"question": f"Q{n}", "response": response, "states": "states.safetensors"} for n in range(count)]
    source = write_rows(scratch / "rows.jsonl", rows)
    return cotlake.import_(model, source, scratch / "store", keep="tokens", final_norm=True)


def with_pyarrow(store: cotlake.Store) -> NDArray[np.float32]:
    """On Arrow's own buffers, which is several times faster than joining Python's bytes."""
    rows = pq.read_table(f"{store.path}/hidden", filters=[("layer", "=", LAYER)], memory_map=True)
    chunks = [np.frombuffer(own.buffers()[1], "<f4", len(own) * WIDTH) for own in rows["state"].chunks if len(own)]
    return np.concatenate(chunks).reshape(-1, WIDTH)


def main(scratch: Path) -> None:
    store = imported(scratch)
    sides = [lambda: store.states(layer=LAYER, unit="tokens").matrix, lambda: with_pyarrow(store)]
    ours, theirs = (side() for side in sides)
    assert np.array_equal(np.sort(ours[:, 0]), np.sort(theirs[:, 0])) and ours.shape == theirs.shape
    print(f"{ours.nbytes / 1e9:.2f} GB in {len(ours)} rows")
    del ours, theirs
    rounds = [[timeit.timeit(side, number=1) for side in sides] for _ in range(ROUNDS)]
    own, peer = np.median(rounds, axis=0)
    print(f"states: {own:.2f} s; pyarrow with frombuffer: {peer:.2f} s; medians of {ROUNDS} rounds")
    verdict(f"{peer / own:.2f} times; target 1", peer >= own)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
