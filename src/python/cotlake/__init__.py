"""Measure a language model's reasoning from the inside.

Keyword arguments are the command's flags, with underscores for hyphens: `cotlake COMMAND --help` lists them.
"""

from . import _runtime
from ._capture import capture
from ._commands import dump, import_, open, run, train
from ._native import VERSION, CotlakeError
from ._reporter import CotlakeWarning
from ._store import States, Store
from ._table import Table

__version__ = VERSION
__all__ = [
    "CotlakeError",
    "CotlakeWarning",
    "States",
    "Store",
    "Table",
    "capture",
    "dump",
    "import_",
    "open",
    "run",
    "train",
]

_runtime.prepare()
