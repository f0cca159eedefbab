"""The manual's Python samples run, and its links resolve."""

import re
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def extract_python_samples(page):
    blocks = CODE_BLOCK.findall(page.read_text("utf-8"))
    return [code for language, code in blocks if language == "python"]


def read_prose(page):
    """Return the text of `page` without its code blocks, where `#` starts no heading."""
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def list_anchors(page):
    """Return the anchors that GitHub derives from the headings of `page`."""
    anchors = []
    for heading in re.findall(r"^#+ +(.+?) *$", read_prose(page), re.MULTILINE):
        text = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", heading)
        anchors.append(re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-"))
    return anchors


def find_broken_links(page):
    """Return the relative links of `page` whose file or anchor does not exist."""
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    return broken_links


@pytest.mark.usefixtures("restore_registries")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name != "CHANGELOG.md" and extract_python_samples(page)],
    ids=lambda page: page.name,
)
def test_python_samples_run(page, city, enter_example_directory, monkeypatch, capsys):
    enter_example_directory(city)
    module = types.ModuleType("sample")
    monkeypatch.setitem(sys.modules, "sample", module)
    code = "\n".join(extract_python_samples(page))
    exec(compile(code, page.name, "exec"), vars(module))
    assert bool(capsys.readouterr().out) == ("print(" in code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert find_broken_links(page) == []


def test_missing_files_and_anchors_are_detected(tmp_path):
    (tmp_path / "other.md").write_text("## `fit`, and [load](x.md)\n```sh\n# comment\n```\n")
    valid, broken = ["#title", "other.md#fit-and-load"], ["#typo", "other.md#comment", "none.md"]
    (tmp_path / "page.md").write_text(
        "# Title\n" + "".join(f"[a]({link})" for link in valid + broken)
    )
    assert find_broken_links(tmp_path / "page.md") == broken
