import re
from pathlib import Path

import pytest

import petlift

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"(?s)```python\n(.*?)```", page.read_text()))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_python_example_runs_and_its_own_assertions_hold(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert " in EXAMPLES[name]
    exec(EXAMPLES[name], {})


def test_every_option_in_a_command_example_exists(petlift_command):
    lines = [
        line
        for page in PAGES
        for line in re.findall(r"petlift ([a-z-]+) ([^`#\n]*)", page.read_text().replace("\\\n", ""))
    ]
    assert len(lines) > 20
    for command, rest in lines:
        for option in re.findall(r"(?<!\S)--[a-z-]+", rest):
            assert option in petlift_command(command, "--help")[1], f"petlift {command} {rest}"


def test_every_link_leads_to_a_page_and_a_heading():
    for page in (*PAGES, *ROOT.glob("docs/jobs/*.md"), ROOT / "CHANGELOG.md"):
        for name, anchor in re.findall(r"\]\(([^)#:]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / (name or page.name)
            assert target.exists(), (page, name)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (page, anchor)


def test_every_public_name_loads():
    assert all(getattr(petlift, name) is not None for name in dir(petlift))
