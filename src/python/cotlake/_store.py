"""A store, and what can be asked of it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._flags import Flag, Location, Rows, flags_of, saved, text
from ._reporter import Reporter
from ._table import Table, call

Unit = Literal["traces", "steps", "tokens"]
Segment = Literal["prompt", "reasoning", "answer"]
Pooling = Literal["mean", "last"]


class States(NamedTuple):
    """Hidden states, and what each of their rows is."""

    matrix: NDArray[np.float32]
    rows: Table


def file_of(source: Location | Rows, stem: Path) -> str:
    return text(source if isinstance(source, str | os.PathLike) else saved(source, stem))


class Store:
    """One model's traces, with their states and scores. It can be passed wherever a path is taken."""

    def __init__(self, path: Location) -> None:
        given = text(path)
        self.path = given if "://" in given else os.path.abspath(os.path.expanduser(given))

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"cotlake.open({self.path!r})"

    def sql(
        self,
        query: str,
        *,
        attach: Mapping[str, Location | Rows] | None = None,
        param: Mapping[str, float] | None = None,
        memory_limit: str | None = None,
        scheduler: str | None = None,
    ) -> Table:
        """The rows of the query's last statement. `attach` adds files, other stores or data frames as tables."""
        with TemporaryDirectory() as folder:
            given = enumerate((attach or {}).items())
            files = {name: file_of(source, Path(folder) / str(at)) for at, (name, source) in given}
            flags: dict[str, Flag] = dict(attach=files, param=param, memory_limit=memory_limit, scheduler=scheduler)
            return call(["sql"], flags, [self.path, query])[0]

    def table(self, *others: Location, **flags: Flag) -> Table:
        """Each method's metrics, in this store and any others, as `cotlake table` gives them."""
        return call(["table"], flags, [self.path, *map(text, others)])[0]

    def sweep(self, *others: Location, **flags: Flag) -> Table:
        """A method's metrics at each value of a parameter, as `cotlake sweep` gives them."""
        return call(["sweep"], flags, [self.path, *map(text, others)])[0]

    def measure(self, kind: str, **flags: Flag) -> None:
        """Runs a model over the traces again, as `cotlake measure STORE KIND` does."""
        call(["measure", self.path, kind], flags, [])

    def features(self, **flags: Flag) -> None:
        """Computes the scores, and adds or forgets methods, as `cotlake features` does."""
        call(["features"], flags, [self.path])

    def grade(self, **flags: Flag) -> None:
        """Grades the traces again, as `cotlake grade` does."""
        call(["grade"], flags, [self.path])

    def report(self, *others: Location, out: Location = "report.html", **flags: Flag) -> str:
        """Writes the HTML report, and returns its path."""
        call(["report"], {**flags, "out": out}, [self.path, *map(text, others)])
        return text(out)

    def add_scores(
        self,
        name: str,
        scores: Location | Rows | NDArray[Any] | Sequence[float],
        rows: Table | None = None,
        *,
        direction: Literal["higher", "lower"] = "higher",
        probability: bool = False,
        trained: bool = False,
    ) -> None:
        """Adds your own scores as the method `name`, in place of any earlier one of that name.

        `scores` is a file or a table with the columns trace_id, value and, for steps, step. With `rows` from `states`,
        it is instead one number for each of them. `direction` says which end is more likely right. With `probability`
        tables give the calibration error, and with `trained` they mark the method as fitted on the other folds.
        """
        given: Any = scores
        if rows is not None:
            values = np.asarray(scores, dtype=np.float64)
            if values.shape != (len(rows),):
                raise ValueError(f"the scores have the shape {values.shape}, and there are {len(rows)} rows")
            if "position" in rows.columns:
                raise ValueError("these rows are tokens; pool their scores by trace or by step first")
            given = {key: rows[key] for key in ("trace_id", "step") if key in rows.columns} | {"value": values}
        elif isinstance(scores, np.ndarray):
            raise ValueError("an array of scores needs the rows that it is about")
        if "=" in name:
            raise ValueError(f"the name {name!r} may have no equals sign")
        with TemporaryDirectory() as folder:
            file = file_of(given, Path(folder) / "scores")
            self.features(scores={name: file}, direction=direction, probability=probability, trained=trained)

    def states(
        self,
        layer: int | Sequence[int],
        unit: Unit = "traces",
        *,
        where: str | None = None,
        segment: Segment | None = None,
        pooling: Pooling | None = None,
    ) -> States:
        """A matrix with a state for each trace, step or token, and the rows that say what each is.

        A negative `layer` counts from the end, and a list of layers gives the shape (rows, layers, width). `where` is a
        SQL condition. A trace's or a step's state is the mean over its reasoning, unless `segment` or `pooling` says
        otherwise.
        """
        return next(self._states(None, layer, unit=unit, where=where, segment=segment, pooling=pooling))

    def iter_states(
        self,
        layer: int | Sequence[int],
        unit: Unit = "traces",
        *,
        batch_size: int = 16_384,
        where: str | None = None,
        segment: Segment | None = None,
        pooling: Pooling | None = None,
    ) -> Iterator[States]:
        """Like `states`, `batch_size` rows at a time, so that only one batch's states are in memory."""
        if batch_size < 1:
            raise ValueError("batch_size must be at least 1")
        return self._states(batch_size, layer, unit=unit, where=where, segment=segment, pooling=pooling)

    def _states(self, batch_size: int | None, layer: int | Sequence[int], **flags: Flag) -> Iterator[States]:
        with Reporter() as reporter:
            selected = _native.States(reporter, self.path, flags_of({"layer": layer, **flags}))
            count, layers, width = selected.shape()
            shape = (width,) if isinstance(layer, Integral) else (layers, width)
            for first in range(0, count, batch_size) if batch_size else [0]:
                matrix = np.empty((min(batch_size or count, count - first), *shape), dtype=np.float32)
                yield States(matrix, Table(selected.read(reporter, first, matrix)))
