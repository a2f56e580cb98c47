import shutil

import pytest
from tiny import save_model

from hfystore import Bank, Document, HfyError


def everything_on_disk(bank):
    return b"".join(path.read_bytes() for path in bank.path.rglob("*") if path.is_file())


def test_a_copy_has_every_document(handbook, tmp_path):
    new = handbook.reencode(tmp_path / "new", layer=3)
    assert (new.identity.layer, new.list()) == (3, handbook.list())


@pytest.mark.parametrize("in_place", [False, True])
def test_a_failed_reencode_changes_nothing(bank, tmp_path, in_place):
    bank.add(["word " * 2000])
    with pytest.raises(HfyError, match="window"):
        bank.reencode(None if in_place else tmp_path / "new", preset="paper")
    assert [path.name for path in tmp_path.iterdir()] == ["bank"]
    assert bank.search("word")[0].text.startswith("word")


def test_the_old_bank_serves_and_takes_writes_until_the_new_is_whole(handbook, tmp_path):
    other, model, calls = Bank.open(handbook.path), save_model(tmp_path / "m", seed=5), []
    first = other.list()[0].id

    def meanwhile(_progress):
        if not calls:
            calls.append(other.search("ferry", k=1))
            other.add([Document("Otters swim here.", "otters")])
            other.delete([first])
            other.update(other.list()[0].id, {"new": True})
            calls.append(other.list())
            with pytest.raises(HfyError, match="already"):
                other.reencode(layer=1)

    handbook.reencode(model=model, on_progress=meanwhile)
    assert other.identity.name == handbook.identity.name == model
    assert other.list() == calls[1]
    assert other.search("otters", k=1)[0].id == "otters"
    assert len(list(handbook.path.rglob("*.lance/data"))) == 1
    moved = Bank.open(shutil.move(handbook.path, tmp_path / "moved"))
    assert (moved.list(), moved.check().faults) == (calls[1], [])


def test_a_write_that_began_before_the_swap_lands_in_the_new_data(bank, tmp_path):
    (tmp_path / "a.txt").write_text("Otters swim here.")
    swapped = []

    def swap(now):
        if now.tokens and not swapped:
            swapped.append(Bank.open(bank.path).reencode(layer=1))

    bank.ingest(tmp_path / "a.txt", on_progress=swap)
    assert (bank.identity.layer, swapped[0].search("otters")[0].score > 0.3) == (1, True)


def test_an_interrupted_run_resumes_and_optimize_removes_its_draft(bank, monkeypatch):
    monkeypatch.setattr("hfystore.writing.writer._COMMIT_TOKENS", 50)
    bank.add([Document(f"Note {n}: the ferry is late.", str(n)) for n in range(30)])
    bank.add([Document("XyzzyPlugh", "!")])
    totals = []

    def interrupt(now):
        totals.append(now.total_bytes)
        if now.done_bytes > 9:
            raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            bank.reencode(layer=1, on_progress=interrupt)
    assert (totals[0], bank.identity.layer) == (31, 2)
    assert totals[-1] < 31
    bank.delete(["!"])
    bank.export(bank.path / "data-backup.jsonl")
    bank.optimize()
    assert ((bank.path / "draft").exists(), (bank.path / "data-backup.jsonl").exists()) == (
        False,
        True,
    )
    assert b"XyzzyPlugh" not in everything_on_disk(bank)
