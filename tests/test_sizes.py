"""Large and many: what must stay bounded does."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
from workers import text_of

from hfystore import Document, TokenStore
from hfystore.documents.passages import cut_passages


def files(bank):
    return [path for path in bank.path.rglob("*") if path.is_file()]


def test_many_small_adds_stay_near_one_bulk_add(bank, tmp_path):
    notes = [f"Note {n} says that the ferry is {n * 7} minutes late." for n in range(300)]
    bulk = bank.reencode(tmp_path / "bulk")
    bulk.add(notes)
    for note in notes:
        bank.add([note])
    assert len(files(bank)) < 120
    assert bank.info()["bytes"] < 4 * bulk.info()["bytes"]
    assert bank.search(notes[77], k=1)[0].text == notes[77]


def test_old_versions_go_after_their_grace(bank, monkeypatch):
    monkeypatch.setattr("hfystore.store.upkeep.GRACE", timedelta(0))
    for n in range(5):
        bank.add([Document(f"Version {n}.", "a")])
    assert len(bank.store.table.latest().dataset.versions()) == 2


def test_one_deleted_passage_in_a_thousand_leaves_every_file(bank):
    bank.add([Document(f"Note {n}.", str(n)) for n in range(999)] + [Document("QzXjW", "secret")])
    (row,) = bank.store.table.latest().take(np.array([999]), ["keys"])

    def on_disk():
        return any(row["keys"][1].tobytes() in path.read_bytes() for path in files(bank))

    bank.delete(["secret"])
    assert on_disk()
    assert "secret" not in {hit.id for hit in bank.search("QzXjW")}
    bank.optimize()
    assert not on_disk()


def test_eight_threads_give_what_a_serial_run_does(bank, tmp_path):
    serial = bank.reencode(tmp_path / "serial")

    def work(target, n):
        target.add([Document(text_of(f"t{n}"), str(n))])
        return target.search(f"t{n}", k=1)[0].id

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, [bank] * 24, range(24))) == [work(serial, n) for n in range(24)]
        queries = [f"ferry t{n}" for n in range(24)]
        assert list(pool.map(bank.search, queries)) == list(map(serial.search, queries))


@pytest.mark.parametrize("unit", ["word ", "x", "记", 'a "b. ', "(a. B"])
def test_a_long_line_is_counted_a_bounded_number_of_times(unit):
    text, counted = unit * (1_000_000 // len(unit)), []
    passages = cut_passages(
        text, lambda piece: counted.append(len(piece)) or -(-len(piece) // 3), 512
    )
    assert (passages[-1].end, max(p.end - p.start for p in passages) < 2500) == (len(text), True)
    assert sum(counted) < 5 * len(text)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_column_of_over_two_gibibytes_is_compacted_in_bounded_memory(tmp_path):
    with TokenStore.create(tmp_path / "big", dim=8448, codec="float32") as store:
        matrix = np.random.default_rng(0).normal(size=(128, 8448)).astype(np.float32)
        for batch in range(16):
            store.add([f"{batch}-{n}" for n in range(32)], [matrix] * 32)
    code = (
        "import sys, hfystore; store = hfystore.TokenStore.open(sys.argv[1]); store.optimize();"
        "store.delete(['0-0']); store.optimize();"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    peak = int(subprocess.check_output([sys.executable, "-c", code, store.path])) << 10
    with TokenStore.open(store.path) as store:
        assert store.info()["tokens"] * 8448 * 4 > 2 << 30
        assert (len(store), np.array_equal(store.get(["15-31"])[0], matrix)) == (511, True)
    shutil.rmtree(store.path)
    assert peak < 1.5 * 2**30
