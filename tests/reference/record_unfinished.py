"""Packs a store of unfinished dumps, by the first release, of inputs that later releases read otherwise.

Usage: python tests/reference/record_unfinished.py PATH_TO_THE_FIRST_RELEASE. The fixture is never made again.
"""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

DATA = Path(__file__).absolute().parent.parent / "data"
ROWS = 6


def inputs(n: int) -> dict[str, dict[str, Any]]:
    """The nth row of each input. Every response is right."""
    question, response = f"What is {n} + 1?", f"So \\boxed{{{n + 1}}}."
    plain = {"id": f"q{n}", "question": question, "answer": n + 1, "response": response}
    return {
        "corrected": {**plain, "answer": 0},
        "harness": {
            "doc_id": n,
            "doc": {"question": question},
            "target": str(n + 1),
            "arguments": {"gen_args_0": {"arg_0": question}},
            "resps": [[response]],
            "filtered_resps": ["[invalid]"],
            "exact_match": 0.0,
        },
        "units": {**plain, "answer": f"{n + 1}^\\circ"},
        "nulls": {**plain, "model": "other", "response": response if n % 2 else None},
        "mixed": {**plain, "model": f"m{n % 3}", "response": ("<think>Hm.</think>" if n % 3 else "") + response},
    }


def main(binary: Path, scratch: Path) -> None:
    def run(command: str) -> None:
        subprocess.run([binary, *shlex.split(command)], check=True, cwd=scratch)

    shutil.copytree(DATA / "tiny-llama", scratch / "tiny-llama")
    for name in inputs(0):
        (scratch / f"{name}.jsonl").write_text("".join(json.dumps(inputs(n)[name]) + "\n" for n in range(ROWS)))
        run(f"dump --model tiny-llama --input {name}.jsonl --store s --keep traces --max-new-tokens 4 --limit 3")
    (scratch / "gold.csv").write_text("id,answer\n" + "".join(f"q{n},{n + 1}\n" for n in range(ROWS)))
    run("grade s --gold gold.csv --dataset corrected")
    run("features s --method momentum")
    shutil.rmtree(scratch / "tiny-llama")
    (scratch / "s" / "model_folder.json").write_text('"tiny-llama"')
    shutil.make_archive(str(DATA / "format-1-unfinished"), "zip", scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]).absolute(), Path(temporary))
