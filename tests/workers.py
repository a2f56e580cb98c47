"""What other processes do to a bank in the tests, and how they are started."""

import itertools
import multiprocessing
import random
import resource
import signal
import threading
import time
import traceback

from tiny import FIXTURES

from hfystore import Bank, Document, HfyError
from hfystore.store import manifest as manifests
from hfystore.store import view, views
from hfystore.store.place import locate

# The heavy imports happen once, in the process that the others are forked from.
CONTEXT = multiprocessing.get_context("forkserver")
_FORK_SAFE = "faiss numba lance_namespace pyarrow.compute hfystore.model.language_model"
CONTEXT.set_forkserver_preload([*_FORK_SAFE.split(), "transformers.models.llama.modeling_llama"])
WORDS = "ferry puffin diesel tide kitchen lantern buoy rope winter launch gauge otter".split()  # noqa: SIM905
SMALL_INDEX = [
    (view, "SCAN_TOKENS", 6000),
    (views, "SCAN_TOKENS", 6000),
    (view, "_UNINDEXED_TOKENS", 1000),
]


def start(work, *arguments):
    """Returns the process, and a pipe on which it sends what `work` yields."""
    ours, theirs = CONTEXT.Pipe()
    process = CONTEXT.Process(target=_run, args=(work, theirs, arguments), daemon=True)
    process.start()
    theirs.close()
    return process, ours


def messages(pipe):
    while True:
        try:
            message = pipe.recv()
        except (EOFError, OSError):
            return
        assert not isinstance(message, AssertionError), message
        yield message


def _run(work, pipe, arguments):
    import torch

    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    for setting in SMALL_INDEX:
        setattr(*setting)
    try:
        for message in work(*arguments):
            pipe.send(message)
    except KeyboardInterrupt:
        pass
    except BaseException:
        pipe.send(AssertionError(traceback.format_exc()))


def text_of(version):
    """One to four passages, each of which names the version."""
    dice = random.Random(version)
    sections = range(dice.randint(1, 4))
    return "".join(f"# {version} {n}\n{' '.join(dice.choices(WORDS, k=30))}.\n" for n in sections)


def keep_doing(path, kind, seed):
    """Yields each operation's changes before it starts, and None once it has returned."""
    if kind == "migrate":
        while True:
            yield {}
            manifests.save(locate(path), manifests.read(locate(FIXTURES / "format-1")))
            manifests.migrate(locate(path))
            yield None
    bank, dice = Bank.open(path), random.Random(seed)
    bank.search("loads the model")
    for step in itertools.count():
        held = dice.sample([document.id for document in bank.list(limit=10_000)], 3)
        fresh = [f"{seed}-{step}-{n}" for n in range(3)]
        if kind != "upsert" and len(bank) > (60 if kind == "add" else 20):
            yield dict.fromkeys(held)
            bank.delete(held)
            yield None
        ids = held if kind == "upsert" else fresh
        yield (changes := {id_: text_of(f"v{seed}x{step}x{n}") for n, id_ in enumerate(ids)})
        bank.add([Document(text, id_) for id_, text in changes.items()])
        yield None
        if kind in ("delete", "optimize", "reencode"):
            yield "now"
        if kind == "delete":
            yield dict.fromkeys(fresh)
            bank.delete(fresh)
        elif kind == "optimize":
            bank.optimize()
        elif kind == "reencode":
            bank.reencode(layer=dice.randint(1, 2))
        yield None


def write_on_a_full_disk(path):
    bank = Bank.open(path)
    bank.add(["loads the model"])
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
    long = Document("".join(map(text_of, range(40))), "long")
    for call in (lambda: bank.add([long]), bank.optimize, lambda: bank.reencode(layer=1)):
        try:
            call()
        except HfyError as error:
            yield str(error)


def write_in_turns(path, writer, finished, until):
    """Each round replaces this writer's own document, and one that all writers fight over."""
    bank = Bank.open(path)
    for step in itertools.count(1):
        own = Document(text_of(f"w{writer}x{step}"), f"own{writer}", metadata={"step": step})
        bank.add([own, Document(own.text, f"shared{step % 50}")])
        finished[writer] = step
        if writer == 0 and step % 5 == 0:
            bank.optimize()
        if step >= 5 and time.time() > until:
            yield step
            return


def read_meanwhile(path, finished, until):
    bank = Bank.open(path)
    for step in itertools.count(1):
        writer = step % len(finished)
        if promised := finished[writer]:
            (own,) = bank.get([f"own{writer}"])
            assert own.metadata["step"] >= promised
            assert own.text == text_of(f"w{writer}x{own.metadata['step']}")
            hits = bank.search(f"w{writer}x{promised} ferry", 20, {"step": {"$gte": promised}})
            assert own.id in {hit.id for hit in hits}
            hits = bank.search("puffin tide", 30)
            assert len({(hit.id, hit.start) for hit in hits}) == len(hits)
        time.sleep(0.02)
        if min(finished) >= 5 and time.time() > until:
            yield step
            return


def stall_in_a_copy(path, to):
    reached = threading.Event()

    def stall(_progress):
        reached.set()
        time.sleep(600)

    bank = Bank.open(path)
    threading.Thread(target=lambda: bank.reencode(to, on_progress=stall), daemon=True).start()
    yield reached.wait(60)
    time.sleep(600)
