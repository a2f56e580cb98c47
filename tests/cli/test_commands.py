import io
import json
import subprocess
import sys

import pytest
from tiny import HANDBOOK

from hfystore import Bank
from hfystore.cli.app import run
from hfystore.cli.arguments import parse_metadata


@pytest.fixture
def cli(capsys):
    def call(*arguments, status=0):
        capsys.readouterr()
        assert run([str(argument) for argument in arguments]) == status
        return capsys.readouterr()

    return call


def test_ingest_creates_a_bank_and_shows_progress(cli, tmp_path, tiny_model):
    printed = cli("ingest", tmp_path / "kb", HANDBOOK, "--model", tiny_model, "--meta", "year=2027")
    assert printed.out.startswith("15 added")
    assert "tokens/s" in printed.err
    assert "left" in printed.err
    assert (
        len(json.loads(cli("list", tmp_path / "kb", "--where", '{"year": 2027}', "--json").out))
        == 15
    )
    assert (
        len(json.loads(cli("ingest", tmp_path / "kb", HANDBOOK, "--json").out)["unchanged"]) == 15
    )


def test_an_export_can_be_piped_into_another_bank(cli, handbook, tiny_model, tmp_path, monkeypatch):
    exported = cli("export", handbook.path).out
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(exported.encode())))
    cli("ingest", tmp_path / "copy", "-", "--model", tiny_model)
    assert cli("export", tmp_path / "copy").out == exported


def test_check_migrate_and_reencode_report_what_they_did(cli, handbook):
    assert cli("check", handbook.path).out == "no faults\n"
    assert cli("migrate", handbook.path).out == "format 3, unchanged\n"
    assert json.loads(cli("reencode", handbook.path, "--layer", 1, "--json").out)["layer"] == 1
    (handbook.store.data.path / "projection.safetensors").write_bytes(b"cut")
    assert "reencode" in cli("check", handbook.path, status=1).out


def test_metadata_values_keep_their_spelling():
    typed = ["a=3", "b=007", "c=1.10", "d=true", "e=x=y", "f=NaN", "g=2.5"]
    assert list(parse_metadata(typed).values()) == [3, "007", "1.10", True, "x=y", "NaN", 2.5]


def test_a_partial_ingest_names_the_file_and_exits_with_1(cli, bank, tmp_path):
    (tmp_path / "bad.txt").write_bytes(bytes(range(256)))
    assert (
        "bad.txt: it holds binary"
        in cli("ingest", bank.path, HANDBOOK, tmp_path / "bad.txt", status=1).err
    )
    assert len(bank) == 15
    cli("ingest", tmp_path / "new", tmp_path / "bad.txt", status=1)
    assert not (tmp_path / "new").exists()


def test_search_prints_the_hits_of_the_library(cli, handbook):
    found = json.loads(cli("search", handbook.path, "ferry", "-k", 2, "--json").out)
    assert found == [vars(hit) for hit in handbook.search("ferry", k=2)]


def test_a_terminal_gets_marked_words_and_no_escape_codes_of_a_document(cli, handbook, monkeypatch):
    handbook.add(["The [red]Walruses\x1b[2J sleep."])
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert (
        "The [red]\x1b[1;33mWalruses\x1b[0m [2J sleep."
        in cli("search", handbook.path, "the walrus").out
    )


def test_ask_prints_the_answer_then_its_sources(cli, handbook):
    call = "ask", handbook.path, "When does the ferry leave Port Askel?", "--max-new-tokens", 5
    answer = json.loads(cli(*call, "--json").out)
    assert list(answer) == [
        "text",
        "citations",
        "abstained",
        "prompt_tokens",
        "new_tokens",
        "truncated",
        "closest",
    ]
    assert f"\n\nSources:\n[1] {answer['citations'][0]['id']}, characters" in cli(*call).out


def test_a_declined_question_shows_the_closest_passages_as_such(cli, handbook):
    printed = cli("ask", handbook.path, "Quiz jazz fjord?").out
    assert printed.startswith("I found nothing")
    assert ("Closest passages:\n[1] " in printed, "Sources" in printed) == (True, False)


def test_chat_remembers_until_told_to_forget(cli, handbook, monkeypatch):
    lines = ["Which goat is named Barnacle?", "why?", "", "/new", "why?", "/quit", "never read"]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines)))
    turns, stream = [], Bank.stream

    def recorded(bank, question, **options):
        turns.append([text for role, text in options["history"] if role == "user"])
        return stream(bank, question, **options)

    monkeypatch.setattr(Bank, "stream", recorded)
    printed = cli("chat", handbook.path, "--max-new-tokens", 1, "--no-abstain").out
    assert turns == [[], lines[:1], []]
    assert printed.count("[1] faq-pets") == 2


def test_get_and_delete_take_any_path_to_a_file(cli, handbook, monkeypatch):
    monkeypatch.chdir(HANDBOOK / "field")
    assert cli("get", handbook.path, "../welcome.md").out == (HANDBOOK / "welcome.md").read_text()
    assert cli("delete", handbook.path, "../welcome.md", "faq-post").out == "2 deleted\n"
    assert "no document" in cli("get", handbook.path, "../welcome.md", status=1).err
    assert json.loads(cli("optimize", handbook.path, "--json").out)["documents"] == 13
    assert cli("delete", handbook.path, "--all").out == "13 deleted\n"


def test_reencode_makes_a_bank_at_another_layer(cli, handbook, tmp_path):
    about = json.loads(
        cli("reencode", handbook.path, "--to", tmp_path / "new", "--layer", 1, "--json").out
    )
    assert (about["layer"], about["documents"]) == (1, 15)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["search", "BANK", " "], 2, "empty"),
        (["search", "BANK", "tea", "-k", "0"], 2, "k must be"),
        (["search", "BANK", "tea", "-k", "many"], 2, "-k"),
        (["search", "BANK", "tea", "--where", "team=x"], 2, "must be JSON"),
        (["search", "NEW", "tea"], 1, "no bank"),
        (["ask", "BANK", "tea", "--inject", "magic"], 2, "inject"),
        (["ask", "BANK"], 2, "question"),
        (["delete", "BANK"], 2, "--all"),
        (["delete", "BANK", "--where", "{}"], 2, "--all"),
        (["ingest", "NEW", "no/such/folder"], 1, "no such file"),
        (["ingest", "NEW", HANDBOOK, "--model", "/no/model"], 1, "cannot load model"),
        (["ingest", "BANK", HANDBOOK, "--layer", "3"], 1, "reencode"),
        (["eval", "BANK", HANDBOOK], 1, "BEIR"),
        (["frobnicate"], 2, "frobnicate"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(
    cli, handbook, tmp_path, arguments, status, cause
):
    places = {"BANK": handbook.path, "NEW": tmp_path / "new"}
    printed = cli(*(places.get(argument, argument) for argument in arguments), status=status)
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert cause.lower() in printed.err.lower()
    assert (len(handbook), places["NEW"].exists()) == (15, False)


def test_help_info_and_list_start_without_torch(handbook):
    code = (
        "import sys; sys.modules.update(torch=None, transformers=None, faiss=None)\n"
        "from hfystore.cli.app import run\n"
        "sys.exit(run(['--help']) or run(['info', sys.argv[1]]) or run(['list', sys.argv[1]]))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, handbook.path], capture_output=True, text=True, check=True
    )
    assert "faq-pets" in done.stdout


@pytest.fixture
def beir(tmp_path):
    folder = tmp_path / "beir"
    (folder / "qrels").mkdir(parents=True)
    corpus = [{"_id": "a", "text": "Goats eat hay."}, {"_id": "b", "text": "Ships carry salt."}]
    queries = [
        {"_id": "1", "text": "What do goats eat?", "metadata": {"answers": ["hay"]}},
        {"_id": "2", "text": "Goats eat hay.", "metadata": {}},
    ]
    for name, records in (("corpus", corpus), ("queries", queries)):
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    (folder / "qrels" / "test.tsv").write_text("query-id\tcorpus-id\tscore\n1\ta\t1\n2\tb\t1\n")
    return folder


def test_eval_reports_ranking_and_answers(cli, bank, beir):
    assert "ingest corpus.jsonl" in cli("eval", bank.path, beir, status=2).err
    bank.ingest(beir / "corpus.jsonl")
    result = json.loads(cli("eval", bank.path, beir, "--json").out)
    assert result["ndcg@10"] == pytest.approx((1 + 0.6309) / 2, abs=1e-4)
    assert (result["mrr@10"], result["answered"], result["contained"]) == (0.75, 1, [0, 0, 0])


def test_calibrate_measures_each_layer_and_recommends_one(cli, tiny_model, beir):
    result = json.loads(cli("calibrate", tiny_model, "--json").out)
    assert [row["layer"] for row in result["layers"]] == [1, 2]
    assert result["layers"][0]["loss_states"] != result["layers"][1]["loss_states"]
    assert (
        "Recommended: --layer 3" in cli("calibrate", tiny_model, "--layer", 3, "--data", beir).out
    )
