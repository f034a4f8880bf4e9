"""What the tests in Python share. Each takes the path of the cotlake binary as its first argument."""

import json
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parent.parent
DATA = PROJECT / "tests" / "data"
BINARY = str(Path(sys.argv[1]).absolute())


def cotlake(*arguments):
    return subprocess.run([BINARY, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def rows(store, query):
    return [json.loads(line) for line in cotlake("sql", store, query, "--format", "json").splitlines()]


def dump(source, store, *flags):
    cotlake("dump", "--model", DATA / "tiny-llama", "--input", source, "--store", store, *flags)
