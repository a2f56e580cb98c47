import subprocess
import sys

from tiny import HANDBOOK, ROOT

from hfystore import Bank


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_demo_knows_the_answer_only_with_memory(tmp_path):
    without, with_memory = run_example("demo.py", "--banks", tmp_path).split("With memory:")
    answer, sources = with_memory.split("Sources:")
    assert "Marram Belle" in answer
    assert "Marram Belle" not in without
    assert "boats.md" in sources


def test_the_article_example_plots_and_prints_nine_conditions(tmp_path, tiny_model):
    bank = Bank.create(tmp_path / "kb", tiny_model, preset="paper")
    bank.ingest(HANDBOOK)
    printed = run_example(
        "article.py", bank.path, "Which boat?", "--out", tmp_path, "--max-new-tokens", "1"
    )
    assert printed.count("## ") == 9
    assert all((tmp_path / f"figure{n}.png").read_bytes().startswith(b"\x89PNG") for n in (3, 4))
