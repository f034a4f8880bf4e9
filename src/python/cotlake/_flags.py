"""Turning keyword arguments into flags, and rows in memory into files."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from numbers import Real
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


class ArrowStream(Protocol):
    """A table of pyarrow, pandas, Polars, DuckDB or cotlake."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Location = str | os.PathLike[str]
Scalar = Location | float | bool | date
# A list repeats its flag, a dictionary gives it NAME=VALUE for each entry, and None leaves it out.
Flag = Scalar | Iterable[Scalar] | Mapping[str, Any] | None
Rows = ArrowStream | Sequence[Mapping[str, Any]] | Mapping[str, Any]
Input = Location | Sequence[Location] | Rows


def text(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str | Real | date):
        return str(value)
    raise TypeError(f"{value!r} is not a text, a number or a path")


def words(name: str, value: Flag) -> list[str]:
    if isinstance(value, Mapping):
        # These flags read their values as JSON, so the text "1" must stay apart from the number.
        written = json.dumps if name in ("template_arg", "template_args", "chat_template_kwargs") else text
        return [f"{key}={written(own)}" for key, own in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [text(own) for own in value]
    return [text(value)]


def flags_of(keywords: Mapping[str, Flag]) -> list[tuple[str, list[str]]]:
    return [(name, words(name, value)) for name, value in keywords.items() if value is not None]


def saved(rows: Rows, stem: Path) -> Path:
    """Writes a table, a dictionary of columns or a list of rows to a file."""
    if isinstance(rows, Sequence):
        path = stem.with_suffix(".jsonl")
        # `tolist` makes plain values of numpy's arrays and numbers.
        lines = (json.dumps(dict(row), default=lambda value: value.tolist()) + "\n" for row in rows)
        path.write_text("".join(lines), encoding="utf-8")
    else:
        path = stem.with_suffix(".parquet")
        pq.write_table(pa.table(dict(rows) if isinstance(rows, Mapping) else rows), path)
    return path


def sources(input: Input, folder: str) -> list[str]:
    """The files or other sources of an input. Rows in memory are written to `folder`, as the data set `rows`."""
    given: Any = [input] if isinstance(input, str | os.PathLike) else input
    if isinstance(given, Sequence) and given and all(isinstance(own, str | os.PathLike) for own in given):
        return [text(own) for own in given]
    return [text(saved(given, Path(folder) / "rows"))]
