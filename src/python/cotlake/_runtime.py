"""Telling the compiled module where ONNX Runtime is."""

import os
from importlib.util import find_spec
from pathlib import Path

from ._native import PLAIN_ATTENTION

LIBRARIES = ("libonnxruntime.so.*", "libonnxruntime.*.dylib", "onnxruntime.dll")


def prepare() -> None:
    """Names the library of the installed `onnxruntime`, whose own Python module is not loaded."""
    os.environ.setdefault(PLAIN_ATTENTION, "1")
    package = find_spec("onnxruntime")
    if package and package.origin:
        for pattern in LIBRARIES:
            for library in Path(package.origin).with_name("capi").glob(pattern):
                os.environ["COTLAKE_CPU_RUNTIME"] = str(library)
