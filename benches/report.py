"""The size of the report of 100,000 traces, and the time in which Chromium opens it.

Usage: python benches/report.py. Chromium must be on the PATH.
"""

import shutil
import tempfile
import time
from pathlib import Path

from harness import PROJECT, Row, cotlake, verdict, write_rows
from playwright.sync_api import sync_playwright

TRACES, MOST_BYTES, MOST_SECONDS = 100_000, 10e6, 2.0
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def trace(n: int) -> Row:
    checks = "Check the sum.\n" * (n % 5)
    response = f"Add {n} and 7.\n{checks}The answer is {n + 7 + (n % 3 == 0)}."
    return {"question": f"What is {n} + 7?", "response": response, "answer": n + 7}


def main(scratch: Path) -> None:
    source = write_rows(scratch / "sums.jsonl", [trace(n) for n in range(TRACES)])
    store, report = scratch / "store", scratch / "report.html"
    model = PROJECT / "tests" / "data" / "tiny-llama"
    cotlake("dump", "--model", model, "--input", source, "--store", store, "--keep", "traces")
    cotlake("features", store)
    run = cotlake("report", store, "--out", report)
    print(f"written in {run.seconds:.0f} s and {run.peak_bytes / 1e9:.2f} GB")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        start = time.perf_counter()
        page.goto(report.as_uri())
        page.wait_for_selector("#trace h3")
        page.screenshot()
        seconds = time.perf_counter() - start
        print(page.locator("#traces .note").first.inner_text())
    size = report.stat().st_size
    verdict(f"{size / 1e6:.1f} MB, shown after {seconds:.2f} s", size < MOST_BYTES and seconds < MOST_SECONDS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
