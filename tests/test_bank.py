import json
import shutil

import pytest
import torch
from tiny import save_model

from hfystore import Bank, Document, HfyError, TokenStore

A, B, C, D = (
    "Apples ripen in autumn.",
    "Boats rest in harbours.",
    "Cats sleep on roofs.",
    "Dogs dig.",
)


def test_a_bank_of_one_short_text_is_searched(bank):
    (id_,) = bank.add(["green tea"])
    bank.optimize()
    assert [(hit.id, hit.text) for hit in bank.search("tea")] == [(id_, "green tea")]
    assert bank.add("green tea") == [id_]
    assert len(bank) == 1


def test_ids_stay_right_through_delete_reopen_and_optimize(bank):
    bank.add([Document(A, "a"), Document(B, "b"), Document(C, "c")])
    assert bank.delete(["a"]) == 1
    bank.add([Document(D, "d")])
    reopened = Bank.open(bank.path)
    for handle in (bank, reopened, reopened, bank):
        found = [hit.id for hit in handle.search(C)]
        assert (found[0], sorted(found)) == ("c", ["b", "c", "d"])
        handle.optimize()


def test_k_may_exceed_the_bank(bank):
    assert bank.search("tea", k=50) == []
    bank.add([A, B])
    assert len(bank.search("tea", k=50)) == 2


def test_get_returns_the_text_unchanged_and_hits_point_into_it(bank):
    text = (
        "\n \ufeff# Títle\r\n\r\n"
        + "记忆很重要。 Émile 😀 went\thome.  " * 90
        + "\n\n## End\nBye\0 \n"
    )
    bank.add([Document(text, "x", "T", {"n": [1, {"a": None}]}), Document(A, "a")])
    assert bank.get(["x", "nobody", "a"]) == [
        Document(text, "x", "T", {"n": [1, {"a": None}]}),
        Document(A, "a"),
    ]
    hits = bank.search("记忆 Émile", k=99, where={"n": 1})
    assert len(hits) > 3
    assert all(text[hit.start : hit.end] == hit.text for hit in hits)
    assert {hit.heading for hit in hits} >= {"End"}


def test_a_shorter_version_leaves_none_of_the_longer(bank):
    bank.add([Document("Walrus facts here. " * 400, "a")])
    bank.add([Document(A, "a")])
    assert [hit.text for hit in bank.search("Walrus")] == [A]


def test_list_update_and_filters(bank):
    bank.add([Document(text, text[0], metadata={"n": n}) for n, text in enumerate((C, A, B))])
    assert [d.id for d in bank.list(limit=2, offset=1)] == ["B", "C"]
    bank.update("A", metadata={"it's": "5 o'clock \\"})
    assert bank.list(where={"it's": "5 o'clock \\"}) == [
        Document(A, "A", metadata={"it's": "5 o'clock \\"})
    ]
    assert bank.delete(where={"n": {"$gte": 0}}) == 2
    with pytest.raises(HfyError, match="no document"):
        bank.update("B", metadata={})


def test_only_clear_empties_a_bank(bank):
    bank.add([A, B])
    assert bank.delete([]) == 0
    for call in (bank.delete, lambda: bank.delete(where={})):
        with pytest.raises(HfyError, match="ids or a filter"):
            call()
    assert (len(bank), bank.clear(), len(bank)) == (2, 2, 0)


def test_optimize_removes_deleted_text_from_every_file(bank):
    def on_disk():
        return any(b"zebra-4417" in p.read_bytes() for p in bank.path.rglob("*") if p.is_file())

    bank.add([Document("zebra-4417", "secret"), *(f"Note {n}." for n in range(30))])
    bank.delete(["secret"])
    assert on_disk()
    bank.optimize()
    assert not on_disk()


def test_stored_states_are_the_models_own(bank):
    bank.add([A])
    (row,) = bank.store.table.read(lambda seen: seen.take(seen.heads, ["tokens", "states"]))
    (own,) = bank.encoder.model.encode([row["tokens"]])
    assert torch.cosine_similarity(bank.encoder.states(row), own.float()).min() > 0.99


def test_a_generator_is_written_before_it_ends(bank):
    def documents():
        for n in range(800):
            yield f"{n} " + "The ferry leaves on Tuesdays. " * 30
            if len(bank):
                return
        raise AssertionError("nothing was written")

    assert len(bank.add(documents())) == len(bank)


@pytest.mark.parametrize(
    "call",
    [
        lambda bank: bank.search("  "),
        lambda bank: bank.search(None),
        lambda bank: bank.search("x" * 300_000),
        lambda bank: bank.search("tea", k=0),
        lambda bank: bank.search("tea", k=1.5),
        lambda bank: bank.search("tea", hops=-1),
        lambda bank: bank.search("tea", where={"a": {"$near": 1}}),
        lambda bank: bank.search_many("tea"),
        lambda bank: bank.rerank("tea", [1]),
        lambda bank: bank.recall("tea", alpha=0.5),
        lambda bank: bank.recall("tea", beta=(1, 2, 3)),
        lambda bank: bank.ask(""),
        lambda bank: bank.ask("tea", inject="magic"),
        lambda bank: bank.ask("tea", max_new_tokens=0),
        lambda bank: bank.ask("tea", temperature=-1),
        lambda bank: bank.ask("tea", history=["hello"]),
        lambda bank: bank.stream("tea", k=0),
        lambda bank: bank.add([B, " "]),
        lambda bank: bank.add([B, 5]),
        lambda bank: bank.add([B, Document(C, metadata={"a": {1}})]),
        lambda bank: bank.ask("tea", max_tokens=2),
        lambda bank: bank.ingest(None),
        lambda bank: bank.ingest("x" * 300),
        lambda bank: bank.list(limit=-1),
        lambda bank: bank.ingest(["no/such/folder"]),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(bank, call):
    bank.add([A])
    version = bank.store.table.latest().version
    with pytest.raises(HfyError) as caught:
        call(bank)
    assert "\n" not in str(caught.value)
    assert bank.store.table.latest().version == version


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "/no/such/model"}, "cannot load model"),
        ({"layer": 0}, "from 1 to 3"),
        ({"layer": 4}, "from 1 to 3"),
        ({"preset": "fast"}, "preset"),
        ({"device": "abacus"}, "device"),
    ],
)
def test_a_refused_creation_leaves_nothing(tmp_path, tiny_model, options, cause):
    with pytest.raises(HfyError, match=cause):
        Bank.create(tmp_path / "kb", **{"model": tiny_model} | options)
    with pytest.raises(HfyError, match="no bank"):
        Bank.open(tmp_path / "kb")
    assert not (tmp_path / "kb").exists()


def test_a_bank_records_its_format_and_model(bank, tiny_model):
    manifest = json.loads((bank.path / "hfystore.json").read_text())
    model = manifest["bank"]["model"]
    assert (manifest["format"], model["name"], model["layer"]) == (3, tiny_model, 2)
    assert bank.encoder.model.vocabulary.plain.decode(model["prefix"], False).startswith(
        "<|start|>s"
    )
    with pytest.raises(HfyError, match=r"Bank\.open"):
        TokenStore.open(bank.path)


def test_the_same_weights_elsewhere_are_accepted(handbook, tiny_model, tmp_path):
    moved = Bank.open(handbook.path, model=shutil.copytree(tiny_model, tmp_path / "moved"))
    assert moved.search("ferry") == handbook.search("ferry")


def test_another_model_or_layer_is_refused_naming_both(tmp_path):
    first, other = save_model(tmp_path / "first"), save_model(tmp_path / "other", seed=1)
    path = Bank.create(tmp_path / "kb", first).path
    with pytest.raises(HfyError, match=r"first at layer 2.*other at layer 2.*hfystore reencode"):
        Bank.open(path, model=other)
    with pytest.raises(HfyError, match=r"layer 2.*layer 3.*hfystore reencode"):
        Bank.create(path, first, layer=3, exist_ok=True)
    save_model(tmp_path / "first", seed=2)
    with pytest.raises(HfyError, match=r"first at layer 2.*first at layer 2.*hfystore reencode"):
        Bank.open(path).add([A])


def test_a_keys_only_bank_searches_and_injects_as_a_whole_one(handbook, tiny_model, tmp_path):
    small = handbook.reencode(tmp_path / "small", keys_only=True)
    assert list(Bank.open(small.path).info()["codecs"]) == ["keys", "vector"]
    assert small.search("ferry times") == handbook.search("ferry times")
    states = [one.recall("ferry times").state for one in (small, handbook)]
    assert torch.cosine_similarity(*states).min() > 0.99
    answers = [one.ask("ferry times", abstain=False, max_new_tokens=2) for one in (small, handbook)]
    assert len({(answer.prompt_tokens, answer.citations[0].text) for answer in answers}) == 1
    with pytest.raises(HfyError, match="holds keys only"):
        Bank.create(small.path, tiny_model, exist_ok=True, keys_only=False)


def test_a_generator_that_fails_keeps_what_it_gave(bank):
    with pytest.raises(HfyError, match="2 documents before this one were stored"):
        bank.add(iter([A, B, ""]))
    assert len(bank) == 2


def test_a_write_that_fails_in_the_background_is_raised(bank, monkeypatch):
    def full_disk(_ids, _rows):
        raise HfyError("no space left")

    monkeypatch.setattr(bank.store.table, "replace", full_disk)
    with pytest.raises(HfyError, match="no space"):
        bank.add([A])
