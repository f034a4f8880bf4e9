"""Showing a command's notes, warnings and progress."""

import sys
import warnings
from typing import Any

from tqdm import tqdm


class CotlakeWarning(UserWarning):
    """What the command prints after "warning:"."""


class Reporter:
    """Receives one command's events. Leaving its `with` block removes any progress bar."""

    def __init__(self) -> None:
        self.bar: tqdm[Any] | None = None
        self.warned: set[str] = set()

    def __enter__(self) -> "Reporter":
        return self

    def __exit__(self, *error: object) -> None:
        self("end", "", 0)

    def __call__(self, kind: str, text: str, done: float) -> None:
        if kind == "note":
            tqdm.write(text, file=sys.stderr)
        elif kind == "warn" and text not in self.warned:
            self.warned.add(text)
            # With no registry, a warning is shown for every command that it applies to, and not only for the first.
            warnings.warn_explicit(text, CotlakeWarning, "cotlake", 0)
        elif kind == "progress":
            if self.bar is None:
                # A log file gets no bar, but a notebook does, although it is no terminal.
                hidden = False if "ipykernel" in sys.modules else None
                layout = "{percentage:3.0f}% {bar} {desc}, {remaining} left"
                self.bar = tqdm(total=1, bar_format=layout, leave=False, disable=hidden, delay=1, miniters=0)
            self.bar.set_description_str(text, refresh=False)
            self.bar.update(min(done, 1) - self.bar.n)
        elif kind == "end" and self.bar is not None:
            self.bar.close()
            self.bar = None
