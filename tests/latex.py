"""Every kind of table compiles in pdflatex, and none is wider than the page.

Usage: python tests/latex.py PATH_TO_COTLAKE [PDF_TO_SAVE]
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from lab import DATA, cotlake, dump, write_sums

DOCUMENT = "\\documentclass{article}\n\\usepackage{booktabs,graphicx}\n\\begin{document}\n%s\n\\end{document}\n"

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    first, second, source = folder / "first", folder / "second", write_sums(folder / "in.jsonl", 60)
    for dataset in ("sums", "γ ≥ 2 & 50% #_{x}"):
        dump(source, first, "--dataset", dataset)
        cotlake("dump", "--model", DATA / "tiny-gpt2", "--input", source, "--store", second, "--dataset", dataset)
    commands = [
        ["table", first, second, "--layout", "wide", "--average", "--only", "kinetics,coe_c,entropy,combined"],
        ["table", first, "--dataset", "sums"],
        ["table", first, second, "--paired", "--dataset", "sums"],
        ["table", first, "--of", "accuracy"],
        ["sweep", first, "--best"],
    ]
    tables = "\n\\bigskip\n".join(cotlake(*command, "--format", "latex") for command in commands)
    assert all(mark in tables for mark in ("\\gamma", "\\geq", "\\ddag"))
    (folder / "tables.tex").write_text(DOCUMENT % tables)
    done = subprocess.run(["pdflatex", "-halt-on-error", "tables.tex"], cwd=folder, input=b"", capture_output=True)
    log = done.stdout.decode(errors="replace")
    assert done.returncode == 0 and "Overfull \\hbox" not in log and "Missing character" not in log, log
    for path in sys.argv[2:]:
        shutil.copy(folder / "tables.pdf", path)
print("pdflatex compiles the tables")
