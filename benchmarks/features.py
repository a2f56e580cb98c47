"""Every feature through the library, the command line and HTTP, on a small and a large folder.

Times are medians in milliseconds. The command line starts a process for each call.
"""

import argparse
import itertools
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import httpx
from timing import print_machine, timed

from hfystore import Bank, Document, File

QUESTIONS = [
    "How do I read a file line by line?",
    "What does a context manager do when an exception is raised?",
    "How can a list be sorted by several keys?",
    "Which module compresses data with gzip?",
    "How is a virtual environment created?",
    "What is the difference between a tuple and a list?",
    "How do I format a date as a string?",
]
TOKENS, PORT, WHERE = 16, 8765, {"team": {"$ne": "x"}}
Calls = dict[str, Callable[[str, str], object]]  # each takes a question, and a new id


def library(bank: Bank, files: Path, texts: list[str], scratch: Path) -> Calls:
    known, options = bank.list(limit=1)[0].id, {"max_new_tokens": TOKENS, "abstain": False}
    return {
        "search": lambda q, _: bank.search(q),
        "search, filtered": lambda q, _: bank.search(q, where=WHERE),
        "search, one hop": lambda q, _: bank.search(q, hops=1),
        "search, k=100 distinct": lambda q, _: bank.search(q, 100, distinct=True),
        "rerank 20 passages": lambda q, _: bank.rerank(q, texts),
        "recall": lambda q, _: bank.recall(q),
        "explain": lambda q, _: bank.explain(q),
        f"ask, {TOKENS} tokens": lambda q, _: bank.ask(q, **options),
        "info": lambda *_: bank.info(),
        "list": lambda *_: bank.list(),
        "get": lambda *_: bank.get([known]),
        "add a note": lambda q, id_: bank.ingest(File(q.encode(), id_)),
        "replace it": lambda q, id_: bank.add(Document(q * 2, id_)),
        "update it": lambda _, id_: bank.update(id_, {"team": "x"}),
        "delete it": lambda _, id_: bank.delete([id_]),
        "ingest, unchanged": lambda *_: bank.ingest(files),
        "export": lambda *_: bank.export(scratch / "export"),
        "check": lambda *_: bank.check(),
        "optimize": lambda *_: bank.optimize(),
    }


def command_line(bank: Bank, files: Path, scratch: Path) -> Calls:
    def run(command: str, *arguments: object, given: str = "") -> None:
        call = [sys.executable, "-m", "hfystore", command, bank.path, *arguments]
        subprocess.run(list(map(str, call)), input=given.encode(), capture_output=True, check=True)

    known = bank.list(limit=1)[0].id
    return {
        "search": lambda q, _: run("search", q),
        "explain": lambda q, _: run("explain", q, "-o", scratch / "page"),
        f"ask, {TOKENS} tokens": lambda q, _: run(
            "ask", q, "--no-abstain", "--max-new-tokens", TOKENS
        ),
        "info": lambda *_: run("info"),
        "list": lambda *_: run("list"),
        "get": lambda *_: run("get", known),
        "add a note": lambda q, id_: run("ingest", "-", "--name", id_, given=q),
        "delete it": lambda _, id_: run("delete", id_),
        "ingest, unchanged": lambda *_: run("ingest", files),
        "export": lambda *_: run("export", "-o", scratch / "export"),
        "check": lambda *_: run("check"),
        "optimize": lambda *_: run("optimize"),
    }


def http(client: httpx.Client, known: str, texts: list[str]) -> Calls:
    def post(route: str, **body: object) -> None:
        client.post(route, json=body)

    def ask(question: str, _: str) -> None:
        messages = [{"role": "user", "content": question}]
        post(
            "chat/completions",
            model="hfystore",
            messages=messages,
            max_tokens=TOKENS,
            abstain=False,
        )

    return {
        "search": lambda q, _: post("search", query=q),
        "search, filtered": lambda q, _: post("search", query=q, where=WHERE),
        "search, one hop": lambda q, _: post("search", query=q, hops=1),
        "search, k=100 distinct": lambda q, _: post("search", query=q, k=100, distinct=True),
        "rerank 20 passages": lambda q, _: post("rerank", query=q, documents=texts),
        "explain": lambda q, _: post("explain", query=q),
        f"ask, {TOKENS} tokens": ask,
        "info": lambda *_: client.get("info"),
        "list": lambda *_: client.get("documents"),
        "get": lambda *_: post("documents/get", ids=[known]),
        "add a note": lambda q, id_: client.post("documents/upload", files={"files": (id_, q)}),
        "replace it": lambda q, id_: post("documents", documents=[{"id": id_, "text": q * 2}]),
        "update it": lambda _, id_: client.patch(
            f"documents/{id_}", json={"metadata": {"team": "x"}}
        ),
        "delete it": lambda _, id_: client.delete(f"documents/{id_}"),
    }


@contextmanager
def serving(bank: Bank) -> Iterator[httpx.Client]:
    command = [sys.executable, "-m", "hfystore", "serve", bank.path, "--port", str(PORT)]
    checks = {"response": [httpx.Response.raise_for_status]}
    client = httpx.Client(base_url=f"http://127.0.0.1:{PORT}/v1", timeout=120, event_hooks=checks)
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    client.get("info")
                    break
                time.sleep(0.2)
            yield client
        finally:
            server.terminate()


def measure(calls: Calls, rounds: int) -> dict[str, float]:
    def once(call: Callable, number: int) -> float:
        return 1000 * timed(call, QUESTIONS[number], f"note-{number}.txt")[0]

    return {name: median(once(call, n) for n in range(rounds)) for name, call in calls.items()}


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("folders", type=Path, nargs="+", help="of documents about Python")
    arguments.add_argument("--banks", type=Path, default=Path(".banks"), help="kept between runs")
    given, columns = arguments.parse_args(), {}
    print_machine()
    for files in given.folders:
        kept = Bank.create(given.banks / f"features-{files.name}", exist_ok=True)
        kept.ingest(files, sync=True)
        print(files.name, json.dumps(kept.info()), flush=True)
        with tempfile.TemporaryDirectory(dir=given.banks) as name:
            scratch = Path(name)
            bank = Bank.open(shutil.copytree(kept.path, scratch / "bank"))
            texts = [hit.text for hit in bank.search("Python", 20)]
            columns[f"library, {files.name}"] = measure(library(bank, files, texts, scratch), 3)
            with serving(bank) as client:
                calls = http(client, bank.list(limit=1)[0].id, texts)
                columns[f"HTTP, {files.name}"] = measure(calls, 3)
            columns[f"CLI, {files.name}"] = measure(command_line(bank, files, scratch), 1)
    print("| |", " | ".join(columns), "|")
    for feature in dict.fromkeys(itertools.chain(*columns.values())):
        cells = (f"{one[feature]:,.0f}" if feature in one else "" for one in columns.values())
        print(f"| {feature} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
