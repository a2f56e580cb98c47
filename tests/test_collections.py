"""Collections share a bank's models, and nothing else."""

import io
import json

import pytest
from tiny import HANDBOOK

from hfystore import Bank, CheckReport, Document, File, HfyError
from hfystore.cli.app import run

NAMES = ["../bo", "Ann", "ann", "安 é"]


def everything(bank):
    parts = {name: bank.collection(name) for name in bank.collections()} | {None: bank}
    return {name: [(one, one.updated) for one in part.list()] for name, part in parts.items()}


@pytest.fixture(params=["folder", "bucket"])
def shared(request, bank):
    if request.param == "bucket":
        bank = bank.copy(request.getfixturevalue("s3"))
    for name in NAMES:
        bank.collection(name).add([Document(f"The ferry belongs to {name}.", "note")])
    bank.add([Document("The bank's own.", "note")])
    return bank


def test_each_has_its_own_ids_and_statistics(shared):
    ann, before = shared.collection("ann"), shared.collection("ann").search("ferry")
    shared.collection("Ann").ingest(HANDBOOK)
    shared.add([f"Ferry {n}." for n in range(30)])
    assert (ann.search("ferry"), len(before), ann.sources()) == (before, 1, [])
    assert (ann.encoder is shared.encoder, shared.collections()) == (True, NAMES)
    assert (shared.clear(), shared.collection("../bo").clear(), len(ann)) == (31, 1, 1)
    assert shared.collections() == NAMES[1:]


def test_one_is_made_by_its_first_write_and_other_handles_see_it(shared):
    early, size = Bank.open(shared.path).collection("new"), shared.info()["bytes"]
    assert (early.search("x"), early.list(), early.delete(["a"]), early.clear()) == ([], [], 0, 0)
    assert (early.ask("Why?").abstained, shared.info()["bytes"]) == (True, size)
    shared.collection("new").add(["Tea."])
    assert early.search("tea")[0].text == "Tea."


def test_export_copy_reencode_and_check_cover_them(shared, empty_bank, tmp_path):
    ann = shared.collection("ann")
    ann.ingest(HANDBOOK / "field", metadata={"a": 1})
    expected, sources = everything(shared), ann.sources()
    shared.export(tmp_path / "all.jsonl")
    (restored := empty_bank.copy(tmp_path / "restored")).ingest(tmp_path / "all.jsonl")
    copies = [shared.copy(tmp_path / "copy"), shared.reencode(layer=1)]
    shared.optimize()
    for one in (restored, *copies):
        assert (everything(one), one.check()) == (expected, CheckReport())
    assert [one.collection("ann").sources() for one in copies] == [sources] * 2
    assert (ann.identity.layer, ann.ingest().added) == (1, [])


def test_a_collection_cannot_write_to_another_through_an_export(shared):
    shared.export(exported := io.StringIO())
    shared.collection("ann").clear()
    report = shared.collection("new").ingest(File(exported.getvalue().encode(), "all.jsonl"))
    assert (len(report.failed), len(shared.collection("ann"))) == (4, 0)


@pytest.mark.parametrize("name", ["", " ", 7, None, "x" * 121])
def test_a_name_is_checked(bank, name):
    with pytest.raises(HfyError, match="collection's name"):
        bank.collection(name)


def test_the_commands_take_a_collection(bank, capsys):
    def cli(command, *arguments):
        assert run([command, str(bank.path), *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    within = "--collection", "ann"
    added = cli("ingest", HANDBOOK, *within)["added"]
    assert (cli("list"), len(cli("list", *within)), cli("collections")) == ([], len(added), ["ann"])
    assert cli("sources", *within)[0]["documents"] == cli("info", *within)["documents"]
    assert cli("drop", HANDBOOK, *within) == {"deleted": len(added)}
