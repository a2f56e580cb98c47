"""`hfystore serve` beside the library: one search, many clients, and searches beside other work."""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import cycle, islice
from statistics import median

from common import bank_of, parser
from timing import print_machine, print_row, timed

from hfystore.evaluation import beir

CLIENTS, ROUNDS = 32, 5


def call(connection: HTTPConnection, path: str, body: dict | None = None) -> bytes:
    sent = body and json.dumps(body).encode()
    connection.request("POST" if body else "GET", path, sent, {"Content-Type": "application/json"})
    reply = connection.getresponse()
    assert reply.status == 200, reply.read()
    return reply.read()


def search_while(address: str, texts: list[str], goes_on) -> list[float]:
    connection, queries, times = HTTPConnection(address), cycle(texts), []
    while goes_on():
        times.append(timed(call, connection, "/v1/search", {"query": next(queries)})[0])
    return times


def one_at_a_time(bank, address: str, texts: list[str]) -> None:
    """In turns, with a pause, as an idle thread of torch's spins for a while."""
    connection, ours, served = HTTPConnection(address), [], []
    for at in range(0, 200, 25):
        ours += [timed(bank.search, text)[0] for text in texts[at : at + 25]]
        time.sleep(0.1)
        served += [
            timed(call, connection, "/v1/search", {"query": t})[0] for t in texts[at : at + 25]
        ]
        time.sleep(0.1)
    print_row("median ms a search", {"library": 1e3 * median(ours), "server": 1e3 * median(served)})


def many_clients(bank, address: str, texts: list[str], seconds: float) -> None:
    for _ in range(ROUNDS):
        library = len(texts) / timed(bank.search_many, texts)[0]
        began = time.monotonic()

        def client(n: int, end: float = began + seconds / ROUNDS) -> int:
            return len(search_while(address, texts[n::CLIENTS], lambda: time.monotonic() < end))

        with ThreadPoolExecutor(CLIENTS) as pool:
            served = sum(pool.map(client, range(CLIENTS))) / (time.monotonic() - began)
        metrics = call(HTTPConnection(address), "/metrics").decode()
        memory = float(re.search(r"^process_resident_memory_bytes (.*)", metrics, re.MULTILINE)[1])
        rates = {"search_many": library, f"{CLIENTS} clients": served, "ratio": served / library}
        print_row("searches a second", rates | {"server's MB": round(memory / 2**20)})


def beside_other_work(address: str, texts: list[str], documents: list[str]) -> None:
    story = [{"role": "user", "content": "Tell a long story."}]
    chat = {"model": "hfystore-plain", "messages": story, "max_tokens": 64}
    call(HTTPConnection(address), "/v1/chat/completions", chat | {"max_tokens": 1})
    jobs = {
        "an answer": ("/v1/chat/completions", chat),
        "an ingest": ("/v1/documents", {"documents": documents}),
    }
    for name, job in jobs.items():
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(call, HTTPConnection(address), *job)
            times = search_while(address, texts, lambda running=running: not running.done())
        print_row(
            f"ms a search during {name}", {"median": 1e3 * median(times), "most": 1e3 * max(times)}
        )
    call(HTTPConnection(address), "/v1/documents/delete", json.loads(running.result()))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--set", default="squad-dev")
    arguments.add_argument("--seconds", type=float, default=300)
    given = arguments.parse_args()
    print_machine()
    bank = bank_of(given, given.set)
    texts = [q.text for q in beir.sample(beir.read_questions(given.data / given.set), 512)]
    command = [sys.executable, "-m", "hfystore", "serve", bank.path, "--port", "0"]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor(1) as log,
    ):
        try:
            address = next(
                re.search(r"//(.*)/", line)[1] for line in server.stderr if "Serving" in line
            )
            log.submit(server.stderr.read)
            bank.search_many(texts)
            warming = iter(texts)
            search_while(address, texts, lambda: next(warming, None))
            one_at_a_time(bank, address, texts)
            many_clients(bank, address, texts, given.seconds)
            others = [d.text for d in islice(beir.read_corpus(given.data / "scifact"), 60)]
            beside_other_work(address, texts, others)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
