"""Run with `pytest -m browser`, and with Chromium on the PATH."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from api.report.clinic import GRAPH, OUTCOME, TREATMENT, WARDS, rows

import butfor as bf

FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
# The report runs no scripts, so a page around it does the measuring, at a phone's width and a desktop's.
MEASURE = """<pre id="found"></pre><script>
onload = () => found.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, root = page.documentElement;
  const middle = selector => (box => box.left + box.width / 2)(page.querySelector(selector).getBoundingClientRect());
  return {
    title: page.title, text: page.body.innerText, scripts: page.scripts.length,
    overflow: root.scrollWidth - root.clientWidth,
    pictures: [...page.images].map(image => image.naturalWidth),
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
    marks: [".main .zero", ".main .dot", ".crude .dot"].map(middle),
  };
}));
</script>"""


@pytest.mark.browser
def test_the_report_in_a_browser(tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    assert browser, "Install Chromium, and put it on the PATH."
    analysis = bf.analyse(rows(), GRAPH, TREATMENT, OUTCOME)
    facts, page = analysis.to_dict(), html.escape(analysis.to_html())
    frames = "".join(f'<iframe width="{width}" height="800" srcdoc="{page}"></iframe>' for width in (360, 1200))
    (tmp_path / "frames.html").write_text(f'<meta charset="utf-8">{frames}{MEASURE}', encoding="utf-8")
    flags = [*FLAGS.split(), "disable-sync", f"user-data-dir={tmp_path / 'profile'}", "dump-dom"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("no-sandbox")
    command = [browser, *(f"--{flag}" for flag in flags), (tmp_path / "frames.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    phone, desktop = json.loads(html.unescape(re.search(r'<pre id="found">(.*?)</pre>', dom, re.DOTALL)[1]))
    for seen in (phone, desktop):
        assert seen["title"] == f"The effect of {TREATMENT} on {OUTCOME}"
        assert facts["answer"] in seen["text"] and WARDS[0] in seen["text"]
        assert (seen["scripts"], seen["fetched"], seen["overflow"]) == (0, 0, 0)
        assert len(seen["pictures"]) == 3 and all(seen["pictures"])
        zero, effect, crude = seen["marks"]
        ratio = facts["effect"]["value"] / facts["crude"]["value"]
        assert (effect - zero) / (crude - zero) == pytest.approx(ratio, abs=0.01)
