"""The size of the report of 100,000 traces, and the time in which Chromium opens it.

Usage: python benches/report.py. Chromium and chromedriver must be on the PATH.
"""

import shutil
import tempfile
import time
from pathlib import Path

from harness import cotlake, tiny_store, verdict
from selenium import webdriver
from selenium.webdriver.common.by import By

TRACES, MOST_BYTES, MOST_SECONDS = 100_000, 10e6, 2.0
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def main(scratch: Path) -> None:
    store, report = tiny_store(scratch, TRACES), scratch / "report.html"
    cotlake("features", store)
    run = cotlake("report", store, "--out", report)
    print(f"written in {run.seconds:.0f} s and {run.peak_bytes / 1e9:.2f} GB")
    options = webdriver.ChromeOptions()
    for argument in ["--headless", "--no-sandbox", *QUIET]:
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.implicitly_wait(60)
        start = time.perf_counter()
        driver.get(report.as_uri())
        driver.find_element(By.CSS_SELECTOR, "#trace h3")
        driver.get_screenshot_as_png()
        seconds = time.perf_counter() - start
        print(driver.find_element(By.CSS_SELECTOR, "#traces .note").text)
    size = report.stat().st_size
    verdict(f"{size / 1e6:.1f} MB, shown after {seconds:.2f} s", size < MOST_BYTES and seconds < MOST_SECONDS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
