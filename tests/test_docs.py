"""The Python examples and the `hfystore` commands in the docs run, with the default model."""

import re
import shlex

import pytest
from tiny import ROOT

from hfystore.cli.app import run


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/reference.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    names = {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        else:
            for arguments in re.findall(r"^hfystore (.*)", code, re.MULTILINE):
                assert run(shlex.split(arguments, comments=True)) == 0


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
