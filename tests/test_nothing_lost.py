"""Kills, a full disk and other processes. HFYSTORE_KILLS and HFYSTORE_SECONDS make them longer."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
import workers
from tiny import FIXTURES
from workers import messages, start, text_of

from hfystore import Bank, Document, HfyError

KILLS, SECONDS = (
    int(os.environ.get("HFYSTORE_KILLS", 6)),
    int(os.environ.get("HFYSTORE_SECONDS", 8)),
)
# About how long each takes, in seconds: the kill comes at a random moment within that.
KINDS = {
    "add": 0.2,
    "upsert": 0.2,
    "delete": 0.02,
    "optimize": 0.5,
    "reencode": 1.5,
    "migrate": 0.01,
}


@pytest.fixture
def filled(bank, monkeypatch):
    for setting in workers.SMALL_INDEX:
        monkeypatch.setattr(*setting)
    bank.add([Document(text_of(f"first{n}"), str(n)) for n in range(50)])
    assert bank.store.read(lambda view: view.index.tokens)
    return bank


def texts(bank):
    return {document.id: document.text for document in bank.list(limit=10_000)}


def applied(state, changes):
    return {id_: text for id_, text in (state | changes).items() if text is not None}


def stop_and_verify(path, kind, seed, how):
    state, pending = texts(Bank.open(path)), {}
    process, pipe = start(workers.keep_doing, path, kind, seed)
    stopped = 0.0
    for message in messages(pipe):
        if not stopped and (message == "now" or kind in ("add", "upsert", "migrate")):
            time.sleep(random.Random(seed).random() * KINDS[kind])
            os.kill(process.pid, how)
            stopped = time.monotonic()
        assert not stopped or time.monotonic() < stopped + 30, "it went on"
        if message != "now":
            state, pending = (state, message) if message else (applied(state, pending), {})
    process.join()
    bank = Bank.open(path)
    assert texts(bank) in (state, applied(state, pending))
    assert bank.check().faults == []
    return bank


@pytest.mark.parametrize("kind", KINDS)
def test_a_kill_loses_nothing_and_leaves_no_half_document(filled, kind, tmp_path):
    old = shutil.copytree(FIXTURES / "format-1", tmp_path / "old")
    for seed in range(-(-KILLS // len(KINDS))):
        stop_and_verify(old if kind == "migrate" else filled.path, kind, seed, signal.SIGKILL)
    filled.add([Document("Walruses haul out here.", "last")])
    filled.optimize()
    assert filled.search("walruses", k=1)[0].id == "last"
    assert len(list(filled.path.rglob("*.lance/data/*"))) == 1


def test_ctrl_c_loses_nothing(filled):
    for seed in range(-(-KILLS // 20)):
        stop_and_verify(filled.path, "upsert", seed, signal.SIGINT)


def test_a_full_disk_is_named_and_loses_nothing(filled):
    before = texts(filled)
    errors = list(messages(start(workers.write_on_a_full_disk, filled.path)[1]))
    assert len(errors) == 3
    assert all("too large" in error for error in errors)
    assert [text for id_, text in texts(filled).items() if id_ not in before] == ["loads the model"]
    assert (before.items() <= texts(filled).items(), filled.check().faults) == (True, [])


def test_four_writers_and_four_readers_share_a_bank(filled):
    finished, until = workers.CONTEXT.Array("i", 4), time.time() + SECONDS
    running = [start(workers.write_in_turns, filled.path, n, finished, until) for n in range(4)]
    running += [start(workers.read_meanwhile, filled.path, finished, until) for _ in range(4)]
    rounds = [count for _, pipe in running for count in messages(pipe)]
    print("rounds of each writer and reader:", rounds)
    assert len(rounds) == 8
    assert len(filled) == len(texts(filled)) == 50 + 4 + min(50, max(finished))
    assert all(text == text_of(text.split()[1]) for text in texts(filled).values())
    assert filled.check().faults == []


@pytest.mark.skipif(
    os.geteuid() == 0 and not shutil.which("setpriv"), reason="root writes anywhere"
)
def test_a_read_only_bank_is_searched_even_if_it_is_old_and_lacks_its_index(bank):
    bank.add([text_of(n) for n in range(500)] + [Document("Walruses haul out here.", "last")])
    shutil.rmtree(bank.path / "index")
    manifest = bank.path / "hfystore.json"
    manifest.write_text(manifest.read_text().replace('"format": 3', '"format": 1'))
    code = (
        "import sys, pytest, hfystore; bank = hfystore.Bank.open(sys.argv[1]);"
        "assert bank.search('walruses')[0].id == 'last';"
        "assert bank.store.read(lambda view: view.index.tokens);"
        "pytest.raises(hfystore.StoreError, bank.delete, ['last'])"
    )
    unprivileged = ["setpriv", "--bounding-set", "-dac_override"] * (os.geteuid() == 0)
    subprocess.run(["chmod", "-R", "a-w", bank.path], check=True)
    try:
        subprocess.run([*unprivileged, sys.executable, "-c", code, bank.path], check=True)
    finally:
        subprocess.run(["chmod", "-R", "u+w", bank.path], check=True)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork_a_bank_says_to_spawn(handbook):
    if (child := os.fork()) == 0:
        signal.alarm(20)
        told = 0
        for call in (
            lambda: handbook.search("tea"),
            lambda: Bank.open(handbook.path).search("tea"),
        ):
            try:
                call()
            except HfyError as error:
                told += "spawn" in str(error)
        os._exit(told)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
