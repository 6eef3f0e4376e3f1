"""Each form of a report says the same, and users' text stays text in all of them."""

import html
import json
import re
import shutil
import subprocess
import xml.etree.ElementTree as ET
from html.parser import HTMLParser

import h5py
import numpy as np
import pytest
from small_cases import save_affine, save_case, save_identity

HOSTILE = "</title><script>alert(1)</script>\"'&]]>|`*[a](b)@c\x1b[31m\x07\r\n::error::\x9b\u202e"
SHOWN = "</title><script>alert(1)</script>\"'&]]>|`*[a](b)@c\\x1b[31m\\x07\\x0d"
REPORTS = ["--json", "r.json", "--junit", "r.xml", "--html", "r.html", "--markdown", "r.md"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def zoo(tmp_path):
    save_case(tmp_path / "zoo/good")
    save_affine(save_case(tmp_path / "zoo/bad", 3) / "source.onnx")
    (save_case(tmp_path / "zoo/corrupt") / "model.onnx").write_text("corrupt")
    (save_case(tmp_path / "zoo/known", 4) / "assay.toml").write_text('expected_failure = "a known fault"')
    return tmp_path / "zoo"


def test_every_form_has_the_same_verdicts(assay, tmp_path, zoo):
    out = assay("check", zoo, *REPORTS, code=2).stdout
    tally = "4 cases: 1 passed, 1 failed, 1 could not be judged, 1 failed as expected"
    assert out.splitlines()[-1].startswith(tally)
    suite = ET.parse(tmp_path / "r.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]
    outcomes = {test.get("name"): [child.tag for child in test] for test in suite}
    assert outcomes == {"bad": ["failure"], "corrupt": ["error"], "good": [], "known": ["skipped"]}
    markdown = (tmp_path / "r.md").read_text()
    assert tally in markdown and "| FAIL | bad |" in markdown and "Mul 'n0'" in markdown

    page = Page((tmp_path / "r.html").read_text())
    assert tally in page.text and page.tags.count("svg") >= 4 and ("class", "node culprit") in page.attributes
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    assay("report", "r.json", "--html", "again.html", code=2)
    assert (tmp_path / "again.html").read_text() == (tmp_path / "r.html").read_text()


def test_hostile_names_stay_text(assay, tmp_path):
    x = np.float32([1, 2])
    for folder, stored_name in ((HOSTILE.replace("/", "") + "\udcff", HOSTILE), ("unmatched", HOSTILE + "?")):
        save_identity(tmp_path / "model.onnx", x, output_name=HOSTILE)
        with h5py.File(tmp_path / "reference.h5", "w") as file:
            file.update({"inputs/x": x, "outputs/0": x, "tensors/0": np.float32([np.nan, 3])})
            file["tensors/0"].attrs["name"] = stored_name
        (tmp_path / "zoo" / folder).mkdir(parents=True)
        for name in ("model.onnx", "reference.h5"):
            shutil.move(tmp_path / name, tmp_path / "zoo" / folder)

    result = assay("check", "zoo", *REPORTS, code=2)
    texts = {name: (tmp_path / f"r.{name}").read_bytes().decode() for name in ("json", "xml", "html", "md")}
    terminal = [result.stdout, result.stderr, assay("inspect", "zoo/unmatched").stdout]
    for text in [*texts.values(), *terminal]:
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", text)
    for text in terminal:
        assert SHOWN in text and not re.search(r"^\s*::error", text, re.MULTILINE)

    report = json.loads(texts["json"], parse_constant=pytest.fail)
    assert HOSTILE in [tensor["name"] for tensor in report["models"][0]["tensors"]]
    assert SHOWN in ET.fromstring(texts["xml"]).find(".//failure").get("message")
    page = Page(texts["html"])
    assert page.tags.count("script") == 1 and SHOWN in page.text
    rows = [line for line in texts["md"].splitlines() if line.startswith(("| FAIL", "| ERROR"))]
    assert [row.count("|") for row in rows] == [5, 5] and not re.search("[<`*[@]", "".join(rows))
    assert SHOWN in html.unescape(rows[0]).replace("\u2060", "")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_table_sorts_in_a_browser(assay, tmp_path, zoo):
    assay("check", zoo, "--html", "r.html", code=2)
    page = tmp_path / "r.html"
    click = "<script>for (const i of [0, 1]) document.querySelectorAll('#cases th')[3].click()</script></body>"
    page.write_text(page.read_text().replace("</body>", click))
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    browser = ["chromium", *options, f"--user-data-dir={tmp_path}/profile", "--dump-dom", page.as_uri()]
    shown = subprocess.run(browser, capture_output=True, text=True, timeout=120).stdout
    rows = re.findall(r"</span></td><td>(?:<a [^>]*>)?(\w+)", shown)
    assert rows == ["known", "bad", "good", "corrupt"]
