"""Damage is named, and costs no more than it must. What is deleted leaves no trace."""

import json
import logging
import os
import shutil
import signal

import lance
import pytest
import workers
from tiny import save_model

from hfystore import Bank, CheckReport, Document, HfyError
from hfystore.cli.app import run
from hfystore.store.indexing.shelf import Shelf

LONG = "".join(f"# Part {n}\nThe ferry leaves on Tuesdays.\n" for n in range(4))


def data_files(bank):
    return set(bank.path.glob("passages.lance/data/*"))


def written(bank, write):
    before = data_files(bank)
    write()
    (file,) = data_files(bank) - before
    return file


@pytest.mark.parametrize(
    ("column", "cause"),
    [("text", "text"), ("keys", "keys"), ("states", "states"), ("metadata", "metadata")],
)
def test_a_changed_cell_is_named(bank, column, cause):
    dose = Document("Take 10 mg daily.", "dose", metadata={"patient": "Ann"})
    file = written(bank, lambda: bank.collection("x").add(["Tea."]) and bank.add([dose]))
    (row,) = bank.store.table.latest().take(bank.store.table.latest().heads, [column])
    old = row[column].encode() if isinstance(row[column], str) else row[column][0].tobytes()
    stored = file.read_bytes()
    assert old in stored
    file.write_bytes(stored.replace(old, bytes([old[0] ^ 1]) + old[1:]))
    bank = Bank.open(bank.path)
    (fault,) = bank.check().faults
    assert fault == f"'dose', passage 0: wrong checksum of its {cause}"
    if column == "metadata":
        for call in (bank.list, lambda: bank.count({"patient": "Ann"})):
            with pytest.raises(HfyError, match="metadata of 'dose' is damaged"):
                call()
    assert (bank.delete(["dose"]), bank.check()) == (1, CheckReport())


def test_a_damaged_projection_and_a_changed_model_are_named(tmp_path):
    model = save_model(tmp_path / "model")
    bank = Bank.create(tmp_path / "kb", model, embedder="none")
    config = json.loads((file := tmp_path / "model" / "config.json").read_text())
    file.write_text(json.dumps(config | {"rms_norm_eps": 0.1}))
    with pytest.raises(HfyError, match="another rms_norm_eps"):
        Bank.open(bank.path).search("tea")
    stored = (projection := bank.path / "projection.safetensors").read_bytes()
    projection.write_bytes(stored[: len(stored) // 2].ljust(len(stored), b"\0"))
    projection_fault, model_fault = Bank.open(bank.path).check().faults
    assert ("checksum" in projection_fault, "rms_norm_eps" in model_fault) == (True, True)


@pytest.mark.parametrize("harm", ["emptied", "removed", "zeroed"])
def test_a_damaged_file_costs_only_its_own_documents(bank, tmp_path, harm):
    bank.add([Document("First.", "a")])
    file = written(bank, lambda: bank.add([Document(LONG, "long"), Document("Lost.", "b")]))
    bank.update("long", {"its first row": "now lies in a sound file"})
    bank.add([Document("Last.", "c"), Document("Later.", "d")])
    bank.search("first")
    file.write_bytes(bytes(file.stat().st_size) * (harm == "zeroed"))
    if harm == "removed":
        file.unlink()
    for handle in (Bank.open(bank.path), bank):
        assert file.name in handle.check().faults[0]
        assert [one.text for one in handle.list()] == ["First.", "Last.", "Later."]
    assert (bank.export(tmp_path / "saved.jsonl"), len(bank.copy(tmp_path / "copy"))) == (3, 3)
    assert Bank.open(shutil.copytree(bank.path, tmp_path / "cleared")).clear() == 3
    bank.add([Document("Again.", "a")])
    assert (bank.delete(["d"]), bank.search("again", k=1)[0].id) == (1, "a")
    bank.optimize()
    assert (len(bank), bank.check()) == (2, CheckReport())


def test_metadata_is_stored_once_for_a_document(bank):
    bank.add([Document(LONG, "long", "Title", {"large": "x" * 1000})])
    bank.update("long", {"large": "y" * 1000})
    cells = lance.dataset(bank.path / "passages.lance").to_table(["metadata", "title"])
    assert [(len(column), column.null_count) for column in cells.columns] == [(4, 3)] * 2
    hits = bank.search("ferry part", where={"large": "y" * 1000})
    assert [(hit.title, hit.metadata["large"][0]) for hit in hits] == [("Title", "y")] * 4


def test_a_killed_copy_and_a_deleted_id_leave_no_trace(bank, tmp_path):
    bank.add([Document("Tea.", "XyzzyPlugh"), "Milk."])
    process, pipe = workers.start(workers.stall_in_a_copy, bank.path, tmp_path / "new")
    next(workers.messages(pipe))
    os.kill(process.pid, signal.SIGKILL)
    process.join()
    assert len(list(tmp_path.iterdir())) == 2
    bank.delete(["XyzzyPlugh"])
    bank.optimize()
    left = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert (b"XyzzyPlugh" in left, b"XyzzyPlugh".hex().encode() in left) == (False, False)
    assert list(tmp_path.iterdir()) == [bank.path]


def test_an_export_and_a_generator_follow_a_reencode(bank, monkeypatch):
    monkeypatch.setattr("hfystore.writing.adding._GROUP_DOCUMENTS", 200)

    def notes():
        for n in range(300):
            yield Document(f"Note {n}.", str(n))
            if n == 250:
                Bank.open(bank.path).reencode(layer=1)

    class Slow(list):
        def write(self, line):
            if not self:
                Bank.open(bank.path).reencode(layer=2)
            self.append(line)
            return len(line)

    assert len(bank.add(notes())) == bank.export(Slow()) == 300


def test_an_index_that_cannot_be_saved_is_logged_and_tried_once(bank, monkeypatch, caplog):
    for setting in workers.SMALL_INDEX:
        monkeypatch.setattr(*setting)
    tries = []

    def full(*_):
        tries.append(1)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Shelf, "write", full)
    with caplog.at_level(logging.WARNING, "hfystore"):
        bank.add([workers.text_of(n) for n in range(50)])
        assert all(bank.search(word) for word in ("ferry", "tide"))
    assert (len(tries), caplog.text.count("No space left")) == (1, 1)


def test_an_export_replaces_another_file_only_if_asked(handbook, tmp_path):
    (file := tmp_path / "thesis.txt").write_text("Precious.")
    with pytest.raises(HfyError, match="overwrite"):
        handbook.export(file)
    command = ["export", str(handbook.path), "-o", str(file)]
    assert (run(command), file.read_text()) == (2, "Precious.")
    assert (run([*command, "--force"]), handbook.export(file)) == (0, len(handbook))
