import json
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


def test_the_modern_network_holds_more_than_the_classical(tmp_path):
    lines = run_example("hopfield/modern.py", "--out", tmp_path).splitlines()
    classical, modern = (json.loads(line[line.index("[") :]) for line in lines[2:])
    assert classical[0] > 0.9 > 0.1 > classical[8]
    assert min(modern) > 0.9
    assert (tmp_path / "capacity.png").read_bytes().startswith(b"\x89PNG")


def test_a_memory_trains_as_a_layer(data):
    lines = run_example("hopfield/layers.py", data / "mnist", "--steps", "100").splitlines()
    assert [float(line.split()[-1]) > 0.7 for line in lines] == [True] * 6


def test_the_transformer_example_shows_what_the_answer_recalls(real_handbook):
    question = "What is the survey launch called?"
    printed = run_example("hopfield/transformer.py", real_handbook.path, question)
    (row,) = (line for line in printed.splitlines() if line.startswith("' Belle'"))
    assert "' Belle'" in row[14:60]  # from the prompt
    assert "of the answer's attention" in printed
