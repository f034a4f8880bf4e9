"""The size of the report of 100,000 traces, and the time in which Chromium opens it.

Usage: python benches/report.py. Chromium must be on the PATH.
"""

import shutil
import tempfile
import time
from pathlib import Path

from harness import cotlake, tiny_store, verdict
from playwright.sync_api import sync_playwright

TRACES, MOST_BYTES, MOST_SECONDS = 100_000, 10e6, 2.0
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def main(scratch: Path) -> None:
    store, report = tiny_store(scratch, TRACES), scratch / "report.html"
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
