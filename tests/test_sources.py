"""A bank knows its folders and files: their options, their moves, and what each brought."""

import json
import os
import shutil

import pytest

from hfystore import Document, File, HfyError
from hfystore.cli.app import run
from hfystore.retrieval.encoder import Encoder


@pytest.fixture
def folder(tmp_path):
    return write(
        tmp_path / "notes",
        {
            "a.md": "# Apples\nThey keep until March.",
            "sub/b.txt": "Beans climb.",
            "stock.csv": "name,count\nrope,3\nrope,3\noar,8\n",
            "faq.jsonl": '{"id": "q1", "text": "Dogs stay outside."}',
        },
    )


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def texts(bank, where=None):
    return sorted(document.text for document in bank.list(where))


def forbid_encoding(monkeypatch):
    monkeypatch.setattr(Encoder, "_run_model", lambda *_: pytest.fail("encoded again"))


def test_the_same_note_of_two_users_stays_twice_and_repeats_once(bank):
    notes = [Document("I like tea.", metadata={"user": name}) for name in ("ann", "bo")]
    ids = [*bank.add(notes[:1]), *bank.add([notes[1], "I like tea."])]
    assert (bank.add([*notes, "I like tea."]), len(set(ids)), len(bank)) == (ids, 3, 3)
    bank.update(ids[2], {"user": "cy"})
    bank.add(["I like tea."])
    assert sorted(one.metadata.get("user", "") for one in bank.list()) == ["", "ann", "bo", "cy"]


def test_an_ingest_removes_only_what_an_ingest_brought(bank, folder):
    bank.add([Document("Mine.", name, source=str(folder / name)) for name in ("a.md", "stock.csv")])
    bank.ingest(folder)
    (folder / "a.md").unlink()
    bank.ingest(folder, sync=True)
    bank.drop_source(folder)
    assert texts(bank) == ["Mine.", "Mine."]


def test_a_sync_empties_a_source_only_by_force(bank, folder):
    bank.ingest(folder)
    shutil.rmtree(folder)
    write(folder, {".DS_Store": "x"})
    with pytest.raises(HfyError, match=r"not mounted.*--force"):
        bank.ingest(folder, sync=True)
    assert (len(bank.ingest(sync=True).failed), len(bank)) == (1, 6)
    assert (len(bank.ingest(folder, sync=True, force=True).removed), len(bank)) == (6, 0)


def test_a_folders_options_hold_until_they_are_changed(bank, folder):
    bank.ingest(folder, metadata={"user": "ann"}, id_prefix="x-", exclude=["drafts/"])
    (folder / "sub/b.txt").rename(folder / "c.txt")
    write(folder, {"new.txt": "New.", "a.md": "", "drafts/d.txt": "Draft."})
    bank.ingest(folder)
    write(folder, {"a.md": "Back."})
    bank.ingest()
    assert (len(bank), bank.count({"user": "ann"}), bank.holds(["x-q1"])) == (7, 7, {"x-q1"})
    bank.ingest(folder, metadata={}, exclude=[])
    assert (len(bank), bank.count({"user": "ann"})) == (8, 0)


def test_a_folder_inside_another_keeps_its_own_metadata(bank, folder):
    bank.ingest(folder / "sub", metadata={"user": "bo"})
    bank.ingest(folder)
    assert texts(bank, {"user": "bo"}) == ["Beans climb."]
    bank.ingest(folder, metadata={"site": 1})
    assert (bank.count({"site": 1}), bank.count({"site": 1, "user": "bo"})) == (6, 1)


def test_an_inner_source_keeps_its_options_and_its_guard_also_when_renamed(bank, folder):
    write(folder, {"sub/pay.txt": "Salaries."})
    bank.ingest(folder / "sub", metadata={"user": "bo"}, exclude=["pay*"])
    bank.ingest(folder, metadata={"user": "admin"})
    inner = (folder / "sub").rename(folder / "bo")
    bank.ingest(folder, sync=True)
    assert (len(bank), texts(bank, {"user": "bo"})) == (6, ["Beans climb."])
    shutil.rmtree(inner)
    with pytest.raises(HfyError, match="not mounted"):
        bank.ingest(folder, sync=True)


def test_a_link_that_leads_to_another_owner_replaces_nothing(bank, tmp_path):
    for name in ("ann", "bo"):
        (tmp_path / "current").unlink(missing_ok=True)
        (tmp_path / "current").symlink_to(write(tmp_path / name, {"a.txt": f"Of {name}."}))
        bank.ingest(tmp_path / "current", metadata={"user": name}, sync=True)
        bank.ingest(File(b"Piped."), metadata={"user": name})
    bank.ingest(sync=True)
    assert (texts(bank, {"user": "ann"}), len(bank)) == (["Of ann.", "Piped."], 4)


def test_an_export_in_a_source_brings_nothing_back(bank, folder):
    bank.add([Document("Gone.", "x")])
    bank.export(folder / "backup.jsonl")
    bank.delete(["x"])
    bank.ingest(folder)
    assert bank.holds(["x"]) == set()


def test_a_table_whose_ingest_was_cut_short_is_read_again(bank, folder):
    bank.ingest(folder / "stock.csv")
    (bank.path / "sources.json").unlink()
    bank.delete([bank.list()[0].id])
    assert (len(bank.ingest(folder / "stock.csv").added), len(bank)) == (1, 3)


def test_include_and_exclude(bank, folder):
    write(folder, {"build/c.md": "Built.", "sub/D.MD": "Loud."})
    bank.ingest(folder, include=["*.md"], exclude=["build/**"])
    assert texts(bank) == ["# Apples\nThey keep until March.", "Loud."]


@pytest.mark.parametrize("sync", [False, True])
def test_a_moved_folder_doubles_and_encodes_nothing(bank, folder, monkeypatch, sync):
    bank.ingest(folder, metadata={"user": "ann"})
    for id_ in ("q1", str(folder / "a.md")):
        bank.update(id_, {"user": "ann", "star": True})
    before, moved = texts(bank), folder.rename(folder.with_name("notes 2"))
    forbid_encoding(monkeypatch)
    report = bank.ingest(moved, sync=sync)
    assert (report.added, report.failed, len(report.moved)) == ([], [], 5)
    assert texts(bank, {"user": "ann", "source": {"$glob": f"{moved}/*"}}) == texts(bank) == before
    assert (bank.count({"star": True}), bank.check().faults) == (2, [])
    assert [(one.path, one.documents) for one in bank.sources()] == [(str(moved), 6)]


def test_a_swapped_link_is_a_move_with_edits(bank, folder, tmp_path):
    (current := tmp_path / "current").symlink_to(folder)
    bank.ingest(current, metadata={"v": 1})
    second = write(shutil.copytree(folder, tmp_path / "v2"), {"a.md": "Pears."})
    (second / "sub/b.txt").unlink()
    current.unlink()
    current.symlink_to(second)
    bank.ingest()
    assert (len(bank), "Pears." in texts(bank, {"v": 1})) == (6, True)
    assert bank.ingest(current, sync=True).removed == [str(folder / "sub/b.txt")]


def test_another_owners_copy_takes_nothing_from_a_disk_that_is_away(bank, folder, tmp_path):
    bank.ingest(folder, metadata={"user": "ann"})
    bank.ingest(folder.rename(tmp_path / "bo"), metadata={"user": "bo"}, sync=True)
    assert (bank.count({"user": "ann"}), bank.count({"user": "bo"})) == (6, 6)
    assert [one.is_gone for one in bank.sources()] == [False, True]
    assert "drop the source" in bank.ingest().failed[0].reason
    assert (bank.drop_source(folder), len(bank), bank.ingest().failed) == (6, 6, [])


def test_a_lasting_bad_row_keeps_no_old_version(bank, tmp_path):
    for price in (5, 6, 7):
        write(tmp_path, {"a.csv": f"text,shop\nTea costs {price}.,x\nBad,row,here\nMilk.,y\n"})
        assert len(bank.ingest(tmp_path / "a.csv").failed) == 1
    assert texts(bank) == ["Milk.", "Tea costs 7."]


def test_a_record_that_turns_bad_stays_until_a_sync(bank, tmp_path):
    good, file = '{"id": 1, "text": "One."}\n{"id": 2, "text": "Two."}', tmp_path / "a.jsonl"
    for text in (good, good[:-5], good[:-5]):
        file.write_text(text)
        assert bank.ingest(file).removed == []
    assert bank.ingest(file, sync=True).removed == ["2"]


def test_tables_with_the_same_ids_are_all_stored_and_keep_their_ids(bank, tmp_path, monkeypatch):
    tables = {f"{name}.csv": f"id,text\n1,{name} one\n2,{name} two\n" for name in ("ann", "bo")}
    folder = write(tmp_path / "tables", tables)
    ids = ["1", "2", f"{folder}/bo.csv#1", f"{folder}/bo.csv#2"]
    assert bank.ingest(folder).added == ids
    monkeypatch.setattr("hfystore.documents.readers.read", None)  # nor are they parsed again
    assert sorted(bank.ingest(folder).unchanged) == sorted(ids)
    monkeypatch.undo()
    bank.delete(["2"])
    assert bank.ingest(folder).added == ["2"]
    assert (bank.drop_source(folder / "ann.csv"), texts(bank)) == (2, ["bo one", "bo two"])


def test_a_dry_run_prints_the_plan_and_changes_nothing(bank, folder, capsys):
    bank.ingest(folder)
    (folder / "sub/b.txt").rename(folder / "b.txt")
    (folder / "faq.jsonl").unlink()
    write(folder, {"a.md": "Pears.", "c.txt": "Corn."})
    before = {path: path.read_bytes() for path in bank.path.rglob("*") if path.is_file()}
    planned = bank.ingest(folder, sync=True, dry_run=True)
    assert run(["ingest", str(bank.path), "--sync", "--dry-run"]) == 0
    assert capsys.readouterr().out.splitlines()[:4] == [
        f"add {folder}/c.txt",
        f"update {folder}/a.md",
        "remove q1",
        f"move {folder}/sub/b.txt to {folder}/b.txt",
    ]
    assert {path: path.read_bytes() for path in bank.path.rglob("*") if path.is_file()} == before
    assert bank.ingest(folder, sync=True) == planned


def test_an_upload_or_an_export_never_makes_the_bank_read_a_path(bank, folder, tmp_path):
    claim = {"id": "x", "text": "Claim.", "hfystore": {"source": None, "file": f"{folder}/a.md"}}
    (export := tmp_path / "export.jsonl").write_text(json.dumps(claim))
    bank.ingest([File(b"Upload.", f"{folder}/sub/b.txt"), export])
    with pytest.raises(HfyError, match="no source"):
        bank.ingest()


KEY = "-----BEGIN RSA PRIVATE KEY-----\n" + "MIIEow" * 9 + "\n-----END RSA PRIVATE KEY-----"
SECRETS = {
    "serviceAccountKey.json": '{"project": "x"}',
    "credentials.csv": "user,key\na,b",
    "app-secrets.yaml": "a: b",
    "token.json": '{"a": "b"}',
    "secrets/db.yaml": "a: b",
    "secret.prod.yaml": "a: b",
    "token.txt": "abc",
    "backup.txt": f"Keep this.\n{KEY}",
    "deploy.py": "KEY = '" + "ghp_" + "aB3" * 12 + "'",
    "settings.yaml": "database:\n  password: tr0ub4dor",
    "links.toml": 'url = "postgres://app:tr0ub4dor@db/x"',
    "users.csv": "name,password\nann,tr0ub4dor",
    "firebase.json": json.dumps({"type": "x", "key": KEY}),
}
HARMLESS = {
    "de.json": '{"password": "Passwort", "token": "Ethereum"}',
    "secretary.csv": "name\nAnn",
    "house.md": "The wifi password: otter42",
    "secrets/garden.md": "Water at dusk.",
    "compose.yaml": "password: ${DB_PASSWORD}\nmax_token: 100000",
    "pem.md": "A key starts with -----BEGIN PRIVATE KEY----- on a line.",
}


def test_secrets_are_left_out_and_named_unless_the_file_is_named(bank, tmp_path):
    folder = write(tmp_path / "app", SECRETS | HARMLESS)
    report = bank.ingest(folder)
    assert {one.source for one in bank.list()} == {str(folder / name) for name in HARMLESS}
    assert {name for name, _ in report.skipped} == {str(folder / name) for name in SECRETS}
    bank.ingest([folder / "backup.txt", folder / "token.json"])
    assert (bank.ingest(folder, sync=True).removed, len(bank)) == ([], len(HARMLESS) + 2)
    assert bank.ingest(File(KEY.encode(), "k.txt", screened=True)).added == []


def test_a_file_that_turns_secret_or_ignored_leaves(bank, folder):
    bank.ingest(folder)
    write(folder, {".gitignore": "sub/", "a.md": KEY})
    assert bank.ingest(folder).removed == [str(folder / "a.md")]
    assert bank.ingest(folder, sync=True).removed == [str(folder / "sub/b.txt")]


def test_a_new_bank_and_its_copy_are_private(empty_bank, tmp_path):
    modes = (
        one.path.stat().st_mode & 0o77 for one in (empty_bank, empty_bank.copy(tmp_path / "c"))
    )
    assert list(modes) == [0, 0]


def test_documents_have_a_time_that_filters_and_orders_see(bank, folder):
    os.utime(folder / "a.md", (0, 1_700_000_000))
    bank.ingest(folder / "a.md")
    bank.add([Document("Set.", "set", updated="2026-05-01T12:00+02:00"), "First.", "Second."])
    newest = bank.list(order="newest")
    assert [one.text[:6] for one in newest] == ["Second", "First.", "Set.", "# Appl"]
    assert [one.updated for one in newest[2:]] == ["2026-05-01T10:00:00Z", "2023-11-14T22:13:20Z"]
    for where, count in (
        ("2026-05-01", 1),
        ({"$lte": "2026-05-01"}, 2),
        ({"$gt": "2026-05-01"}, 2),
        ({"$gte": "2026-05-01T11:00+01:00"}, 3),
        ({"$glob": "2023-11*"}, 1),
    ):
        assert bank.count({"updated": where}) == count
    assert bank.search("set", where={"id": "set"})[0].updated == "2026-05-01T10:00:00Z"
    with pytest.raises(HfyError, match="ISO 8601"):
        bank.count({"updated": {"$gte": "last week"}})


def test_filters_see_built_in_fields_unless_metadata_has_the_name(bank, folder):
    bank.ingest(folder)
    (hit,) = bank.search("beans", k=1)
    for where in ({"source": hit.source}, {"id": hit.id}, {"title": "b"}):
        assert bank.search("apples", where=where)[0].id == hit.id
    bank.add([Document("Own.", "o[1]", source="/x/sub/y", metadata={"source": "mail"})])
    assert texts(bank, {"source": {"$glob": "*/s[t-v]b/?.*"}}) == ["Beans climb."]
    assert texts(bank, {"source": {"$glob": "m*"}, "id": {"$glob": "o[[]1]"}}) == ["Own."]
