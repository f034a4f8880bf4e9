"""The result of a query or of a command."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from . import _native
from ._flags import Flag, flags_of
from ._reporter import Reporter


class Table:
    """Rows in Arrow's memory. pyarrow, Polars and DuckDB take it as it is, with no copy."""

    def __init__(self, native: _native.Table) -> None:
        self._native = native

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._native.stream()

    def to_arrow(self) -> pa.Table:
        return pa.table(self)

    def to_pandas(self) -> Any:
        """A data frame whose columns share this table's memory."""
        import pandas as pd

        return self.to_arrow().to_pandas(types_mapper=pd.ArrowDtype)

    def to_markdown(self) -> str:
        return self._native.render("markdown")

    def to_latex(self) -> str:
        """Tabulars for the booktabs package."""
        return self._native.render("latex")

    @property
    def columns(self) -> list[str]:
        return list(self.to_arrow().column_names)

    @property
    def notes(self) -> list[str]:
        """What the command prints below the table. They say how to read it, so read them before you publish it."""
        return self._native.notes()

    def __getitem__(self, column: str) -> NDArray[Any]:
        """A column as a numpy array. NULL is NaN among numbers, and None elsewhere."""
        return np.asarray(self.to_arrow()[column].to_numpy())

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        return self._native.render("table").rstrip()

    def _repr_html_(self) -> str:
        return self._native.render("html")


def call(leading: list[str], flags: dict[str, Flag], trailing: list[str]) -> list[Table]:
    """Runs a command, and returns its tables."""
    with Reporter() as reporter:
        return [Table(native) for native in _native.call(reporter, leading, flags_of(flags), trailing)]
