"""Agreement with `math-verify` on MATH-500's answers, rewritten in equal forms or made slightly wrong.

Usage: python benches/grading.py MATH500.jsonl
"""

import json
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from harness import rows, verdict, write_rows
from math_verify import parse, verify

TARGET = 0.99
FRACTION = r"\\d?frac\{(\d+)\}\{(\d+)\}"
Rewrite = Callable[[str], str]


def replacing(pattern: str, by: str | Callable[[re.Match[str]], str]) -> Rewrite:
    return lambda answer: re.sub(pattern, by, answer)


def as_decimal(found: re.Match[str]) -> str:
    value = int(found[1]) / int(found[2])
    return str(value) if round(value, 5) == value else found[0]


EQUAL: dict[str, Rewrite] = {
    "spaced": lambda answer: f" {answer} ",
    "dfrac": replacing(r"\\frac", r"\\dfrac"),
    "slash": replacing(rf"(?<![\d ]){FRACTION}", r"\1/\2"),
    "unreduced": replacing(rf"(?<![\d ]){FRACTION}", lambda m: rf"\frac{{{2 * int(m[1])}}}{{{2 * int(m[2])}}}"),
    "decimal": replacing(rf"(?<![\d ]){FRACTION}", as_decimal),
    "point zero": replacing(r"^(-?\d+)$", r"\1.0"),
    "over one": replacing(r"^(\d+)$", lambda m: rf"\frac{{{3 * int(m[1])}}}{{3}}"),
    "thousands": replacing(r"^\d{4,}$", lambda m: f"{int(m[0]):,}"),
    "named": replacing(r"^(-?\d+)$", r"x = \1"),
    "unit": replacing(r"^(\d+)$", r"\1 \\text{ units}"),
    "no unit": replacing(r"\^\\circ|\\\$", ""),
    "no sizing": replacing(r"\\left|\\right", ""),
    "sizing": replacing(r"^\(([^()]*)\)$", r"\\left(\1\\right)"),
    "under the root": replacing(r"(\d+) ?\\sqrt\{(\d+)\}", lambda m: rf"\sqrt{{{int(m[1]) ** 2 * int(m[2])}}}"),
    "commuted": replacing(r"^([\w\\{}^]+) ?\+ ?([\w\\{}^]+)$", r"\2 + \1"),
    "reordered": replacing(r"^(-?\d), ?(-?\d)$", r"\2, \1"),
}
WRONG: dict[str, Rewrite] = {
    "first number": lambda answer: re.sub(r"\d+", lambda m: str(int(m[0]) + 1), answer, count=1),
    "last number": replacing(r"\d+(?=\D*$)", lambda m: str(int(m[0]) + 1)),
    "sign": replacing(r"^(-?)(?=[1-9]|\\frac|\\sqrt)", lambda m: "" if m[1] else "-"),
    "tenfold": replacing(r"^(-?[1-9]\d*)$", r"\g<1>0"),
    "near": replacing(r"^(-?\d+)$", r"\1.01"),
    "inverted": replacing(FRACTION, r"\\frac{\2}{\1}"),
    "no root": replacing(r"^\\sqrt|(?<=\{)\\sqrt", ""),
    "swapped": replacing(r"^\(([^,()]+),([^,()]+)\)$", r"(\2,\1)"),
}


def main(source: str) -> None:
    golds = [json.loads(line)["answer"] for line in Path(source).read_text().splitlines()]
    cases = [
        (gold, answer, name in EQUAL)
        for gold in golds
        for answer, name in {rewrite(gold): name for name, rewrite in (EQUAL | WRONG).items()}.items()
        if answer != gold
    ]
    traces = [{"question": "?", "answer": gold, "response": f"So $\\boxed{{{answer}}}$."} for gold, answer, _ in cases]
    with tempfile.TemporaryDirectory() as folder:
        graded = rows("preview", write_rows(Path(folder) / "cases.jsonl", traces))
    counts: Counter[str] = Counter()
    for (gold, answer, meant), trace, row in zip(cases, traces, graded, strict=True):
        theirs = verify(parse(f"$\\boxed{{{gold}}}$"), parse(trace["response"]))
        counts.update(agree=theirs == row["correct"], ours=row["correct"] == meant, theirs=theirs == meant)
        if theirs != row["correct"]:
            print(f"{gold}  |  {answer}  |  cotlake {row['correct']}, math-verify {theirs}, meant {meant}")
    print(f"{len(cases)} cases; as the rewrite meant: cotlake {counts['ours']}, math-verify {counts['theirs']}")
    share = counts["agree"] / len(cases)
    verdict(f"{counts['agree']} agree, {share:.2%}; target {TARGET:.0%}", share >= TARGET)


if __name__ == "__main__":
    main(*sys.argv[1:])
