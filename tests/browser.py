"""The report in headless Chromium, which must be on the PATH.

Usage: python tests/browser.py PATH_TO_COTLAKE
"""

import json
import shutil
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from lab import cotlake, dump, rows
from playwright.sync_api import expect, sync_playwright

ODD = "</script><!-- <img src=x onerror=alert(1)> | $\\frac{1}{2}$ &amp; \x1b[31m \u202eend"
SHOWN = ODD.replace("\x1b", "\\u{1b}").replace("\u202e", "\\u{202e}")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def make_report(folder):
    def trace(n):
        steps = [f"Add {n} and 7.", ODD if n == 3 else "Check it once more.", f"The answer is {n + 7 + (n % 3 == 0)}."]
        question = f"What is {n} + 7?" + (ODD if n == 3 else "")
        return {"id": f"t{n}", "question": question, "steps": steps, "answer": n + 7, "label": -1 if n % 3 else 2}

    source, store, page = folder / "in.jsonl", folder / "store", folder / "report.html"
    source.write_text("".join(json.dumps(trace(n)) + "\n" for n in range(12)))
    dump(source, store, "--dataset", "<b>sums</b>")
    cotlake("measure", store, "answers")
    cotlake("measure", store, "lens")
    cotlake("report", store, "--out", page)
    return store, page


def check_results(page):
    table = page.locator("#scores table").first
    expect(page.locator("#scores h3").first).to_contain_text("on <b>sums</b>")
    for falls in (True, False):
        table.get_by_role("button", name="AUROC", exact=True).press("Enter")
        values = [float(text.split()[0]) for text in table.locator("td:nth-child(3)").all_inner_texts()]
        assert len(set(values)) > 2 and values == sorted(values, reverse=falls), values

    figure = page.locator("figure").first
    figure.get_by_text("SQL", exact=True).click()
    expect(figure.locator("pre")).to_contain_text("panel = '<b>sums</b>'")
    with page.expect_download() as saved:
        figure.get_by_role("button", name="Save as SVG").click()
    assert saved.value.suggested_filename == "roc.svg"
    assert "false-positive rate" in "".join(ElementTree.parse(saved.value.path()).getroot().itertext())


def check_viewer(page, store):
    listed, trace = page.locator("#list button"), page.locator("#trace")
    for method in ("kinetics", "entropy"):
        page.select_option("#confidence", method)
        ranked = f"scores JOIN traces USING (trace_id) WHERE method = '{method}' ORDER BY correct, value DESC"
        expected = [row["id"] for row in rows(store, f"SELECT id FROM {ranked}")]
        assert [text.split(" · ")[2] for text in listed.all_inner_texts()] == expected
    listed.nth(1).click()
    expect(trace.locator("h3")).to_contain_text(f"{expected[1]} ✗ wrong")
    page.keyboard.press("ArrowDown")
    expect(trace.locator("h3")).to_contain_text(f"{expected[2]} ✗ wrong")

    page.select_option("#filter", "right")
    expect(listed).to_have_count(8)
    page.fill("#search", "ONERROR")
    expect(trace).to_have_text("No trace matches.")
    page.select_option("#filter", "with a labelled error")
    expect(listed).to_have_count(1)
    assert trace.locator(".question").text_content() == "What is 3 + 7?" + SHOWN
    steps = trace.locator(".step:not(.head)")
    assert steps.nth(1).locator(".text").text_content().strip() == SHOWN
    expect(steps.nth(2).locator(".mark")).to_have_text("labelled error")

    for method in ("info_gain", "sare"):
        page.select_option("#colour", method)
        own = f"step_scores JOIN traces USING (trace_id) WHERE id = 't3' AND method = '{method}' ORDER BY step"
        expected = [float(f"{row['value']:.3g}") for row in rows(store, f"SELECT value FROM {own}")]
        assert list(map(float, trace.locator(".value").all_inner_texts())) == expected
        assert len({body.get_attribute("style") for body in trace.locator(".body").all()}) == 3
    page.select_option("#colour", "token entropy")
    tokens = rows(store, "SELECT response_tokens FROM traces WHERE id = 't3'")[0]["response_tokens"]
    expect(trace.locator("span[title^=entropy]")).to_have_count(tokens)
    for step in steps.all():
        boxes = [part.bounding_box() for part in [step.locator(".body"), *step.locator(".track svg").all()]]
        assert len(boxes) == 3 and len({(round(box["y"]), round(box["height"])) for box in boxes}) == 1, boxes
    expect(trace.locator(".map h4")).to_have_text(["SARE energy", "lens probability"])
    expect(trace.locator(".map").last.locator("rect title")).to_have_count(3 * 7)


def check_looks(page):
    def brightness():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0])

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    expect(page.locator("#theme")).to_have_attribute("aria-pressed", "true")
    assert brightness() < 50
    page.locator("#theme").press("Space")
    assert brightness() > 200
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    store, report = make_report(Path(folder))
    found = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert found, "install Chromium"
    page = playwright.chromium.launch(executable_path=found, args=QUIET).new_page(color_scheme="light")
    faults, requests = [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda fault: faults.append(str(fault)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    check_results(page)
    check_viewer(page, store)
    check_looks(page)
    assert not faults and requests == [report.as_uri()], (faults, requests)
print("The report works in Chromium")
