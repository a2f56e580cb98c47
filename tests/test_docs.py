"""The Python examples and the `hfystore` commands in the docs run, with the default model."""

import re
import shlex
import subprocess
import sys

import pytest
from services import RAY_ENVIRONMENT, RAY_ON_LOOPBACK
from tiny import ROOT

from hfystore import Bank
from hfystore.cli.app import run
from hfystore.server.app import create_app


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guide.md",
        "docs/sources.md",
        "docs/serving.md",
        "docs/hopfield.md",
        "docs/learning.md",
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch, serve):
    run_page(page, tmp_path, monkeypatch, serve)


def test_the_examples_for_buckets_run(tmp_path, monkeypatch, serve, s3):
    for name, value in (RAY_ENVIRONMENT | RAY_ON_LOOPBACK).items():
        monkeypatch.setenv(name, value)
    run_page("docs/scaling.md", tmp_path, monkeypatch, serve)


def run_page(page, tmp_path, monkeypatch, serve):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    names, address = {}, ""
    for language, code in blocks:
        if language == "python":
            exec(code.replace("http://127.0.0.1:8000", address), names)
            continue
        for arguments in re.findall(r"^hfystore (.*)", code, re.MULTILINE):
            command, *rest = shlex.split(arguments, comments=True)
            if command == "serve":  # on a free port, and without waiting for it to end
                address = serve(create_app(Bank.open(rest[0])))
            elif "--ray" in rest:  # Ray reads its settings when it is imported
                subprocess.run([sys.executable, "-m", "hfystore", command, *rest], check=True)
            else:
                assert run([command, *rest]) == 0


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
