"""Banks from other versions and from other people."""

import json
import shutil
import sys
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file
from tiny import FIXTURES, save_model

from hfystore import Bank, CheckReport, Document, File, HfyError
from hfystore.retrieval.encoder import Encoder
from hfystore.settings import DEFAULT_EMBEDDER
from hfystore.store import manifest as manifests
from hfystore.store.place import locate

DOCUMENTS = [Document(**d) for d in json.loads((FIXTURES / "documents.json").read_text("utf-8"))]
RELEASED_SCORE = 0.4904  # as version 0.3.0 gives it


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_manifest(bank, /, **changes):
    (bank.path / "hfystore.json").write_text(json.dumps(bank.store.manifest | changes))


@pytest.mark.parametrize("version", range(1, len(manifests.steps()) + 1))
def test_a_bank_of_each_format_opens_whole(tmp_path, version):
    folder = shutil.copytree(FIXTURES / f"format-{version}", tmp_path / "bank")
    assert manifests.read(locate(folder))["format"] == version
    embedder = FIXTURES / "embedder" if version > 2 else None
    bank = Bank.open(folder, model=FIXTURES / "model", embedder=embedder)
    assert (bank.get(d.id for d in DOCUMENTS), len(bank)) == (DOCUMENTS, 3)
    assert bank.check() == CheckReport()
    (hit,) = bank.search("ticket", k=1, where={"year": 2027})
    assert hit.heading == "Fares"
    again = bank.reencode(tmp_path / "again", embedder=embedder or "none")
    assert version > 2 or hit.score == pytest.approx(RELEASED_SCORE, abs=1e-3)
    assert again.search("ticket", k=1)[0].text == hit.text
    states = (one.recall("ticket").state for one in (bank, again))
    assert torch.cosine_similarity(*states).min() > 0.95
    bank.add(["More."])
    assert (len(bank), manifests.read(locate(folder))["format"]) == (4, len(manifests.steps()))


@pytest.mark.parametrize("in_a_bucket", [False, True])
def test_the_next_ingest_doubles_nothing_in_a_released_bank(tmp_path, request, in_a_bucket):
    """Version 0.3.0 wrote it, from a folder that has since moved."""
    path = folder = shutil.copytree(FIXTURES / "format-2-ingested", tmp_path / "bank")
    if in_a_bucket:
        place = locate(path := request.getfixturevalue("s3"))
        for file in contents(folder):
            place.upload(file.relative_to(folder).as_posix(), file)
    bank = Bank.open(path, model=FIXTURES / "model")
    before = sorted((one.text, str(one.metadata)) for one in bank.list())
    assert (len(before), bank.count({"updated": {"$exists": True}})) == (8, 8)
    assert [one.documents for one in bank.sources()] == [2, 2, 1, 1]
    bank.add([Document("I like tea.", metadata={"user": "ann"}), "The gate sticks."])
    report = bank.ingest([FIXTURES / "files", File(b"text\nTea costs 5.", "prices.csv")])
    assert (report.added, report.failed, report.removed) == ([], [], [])
    assert sorted((one.text, str(one.metadata)) for one in bank.list()) == before
    assert (bank.holds(["faq-q1"]), bank.check()) == ({"faq-q1"}, CheckReport())
    assert len(bank.ingest().unchanged) == 5


def test_reencode_gives_an_old_bank_the_embedder_and_keeps_its_states(tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURES / "format-2", tmp_path / "bank")
    bank = Bank.open(folder, model=FIXTURES / "model")
    assert (bank.info()["embedder"], bank.encoder.embedder) == ("none", None)
    monkeypatch.setattr(Encoder, "_run_model", lambda *_: pytest.fail("encoded again"))
    assert bank.reencode().info()["embedder"] == DEFAULT_EMBEDDER
    assert (bank.get(d.id for d in DOCUMENTS), bank.check()) == (DOCUMENTS, CheckReport())
    assert bank.search("seabirds that feed on fish", k=1)[0].text.startswith("Puffins")


@pytest.mark.parametrize("in_a_bucket", [False, True])
def test_a_tuned_bank_of_format_2_keeps_its_tuning(tmp_path, request, in_a_bucket):
    path = folder = shutil.copytree(FIXTURES / "format-2", tmp_path / "bank")
    manifest = json.loads((folder / "hfystore.json").read_text())
    manifest["bank"]["tuned"] = True
    (folder / "hfystore.json").write_text(json.dumps(manifest))
    tuning = {
        "late": torch.zeros(7),
        "lexical": torch.eye(4)[1],
        "token_weights": torch.zeros(16, 2),
    }
    save_file(tuning, folder / manifest["data"] / "tuning.safetensors")
    if in_a_bucket:
        place = locate(path := request.getfixturevalue("s3"))
        for file in contents(folder):
            place.upload(file.relative_to(folder).as_posix(), file)
    bank = Bank.open(path, model=FIXTURES / "model")
    assert manifests.read(locate(path))["format"] == len(manifests.steps())
    assert (bank.get(d.id for d in DOCUMENTS), bank.info()["tuned"]) == (DOCUMENTS, True)
    # Only stems count under this tuning.
    assert [hit.score > 0 for hit in bank.search("tickets")] == [True, False, False, False]


def test_a_step_that_fails_half_way_leaves_the_bank_as_it_was(handbook, monkeypatch):
    def apply(folder, manifest):
        shutil.copytree(folder / "passages.lance", folder / "next.lance")
        if not room:
            raise OSError("no space left")
        return manifest | {"table": "next"}

    room, before, documents = False, contents(handbook.path), handbook.list()
    stale = handbook.store
    monkeypatch.setitem(sys.modules, "next_step", SimpleNamespace(apply=apply))
    monkeypatch.setattr(manifests, "steps", [*manifests.steps(), "next_step"].copy)
    with pytest.raises(HfyError, match="to format 4: no space left"):
        Bank.open(handbook.path)
    assert contents(handbook.path) == before
    room = True
    migrated = Bank.open(handbook.path)
    assert (migrated.store.manifest["table"], migrated.list()) == ("next", documents)
    with pytest.raises(HfyError):  # a handle on the old table must not write there
        stale.clear()


def test_a_newer_format_is_refused_untouched(handbook):
    edit_manifest(handbook, format=99)
    before = contents(handbook.path)
    for call in (
        Bank.open,
        lambda path: manifests.migrate(locate(path)),
        lambda path: Bank.create(path, exist_ok=True),
    ):
        with pytest.raises(HfyError, match="format 99"):
            call(handbook.path)
    assert contents(handbook.path) == before


@pytest.mark.parametrize(
    "changes",
    [
        {"data": ".."},
        {"table": "../x"},
        {"bank": {}},
        {"columns": {"keys": {"codec": "int8", "dim": 999}}},
    ],
)
def test_a_manifest_that_lies_is_refused(handbook, changes):
    edit_manifest(handbook, **changes)
    with pytest.raises(HfyError):
        Bank.open(handbook.path).search("ferry")


def test_a_models_own_code_runs_only_when_asked(tmp_path):
    model, sign = tmp_path / "model", tmp_path / "ran"
    save_model(model)
    (model / "own.py").write_text(
        f"open({str(sign)!r}, 'w').close()\n"
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        "class Own(LlamaForCausalLM): pass\n"
    )
    config = json.loads((model / "config.json").read_text())
    config["auto_map"] = {"AutoModelForCausalLM": "own.Own"}
    (model / "config.json").write_text(json.dumps(config))
    Bank.create(tmp_path / "kb", model).add(["Tea."])
    assert Bank.open(tmp_path / "kb").search("tea")
    assert not sign.exists()
    assert Bank.open(tmp_path / "kb", trust_remote_code=True).search("tea")
    assert sign.exists()


def test_pickled_weights_are_not_loaded(tmp_path):
    save_model(tmp_path / "model")
    (tmp_path / "model" / "model.safetensors").unlink()
    torch.save({}, tmp_path / "model" / "pytorch_model.bin")
    with pytest.raises(HfyError, match="safetensors"):
        Bank.create(tmp_path / "kb", tmp_path / "model")
