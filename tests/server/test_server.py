import json
import logging
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import quote

import httpx
import pytest

from hfystore.cli.app import run
from hfystore.model.decoding import Decoding
from hfystore.server import guard
from hfystore.server.app import create_app

CHAT = {"messages": [{"role": "user", "content": "ferry"}], "abstain": False, "max_tokens": 400}


@pytest.fixture
def http(address):
    with httpx.Client(base_url=address, timeout=30, trust_env=False) as client:
        yield client


def found(http, query, **options):
    return [
        hit["id"] for hit in http.post("/v1/search", json={"query": query} | options).json()["hits"]
    ]


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_documents_life(http):
    id_ = '/a/cat\'s "bowl"?.md'
    path, new = f"/v1/documents/{quote(id_, '')}", {"id": id_, "text": "Walruses haul out."}
    assert http.post("/v1/documents", json={"documents": [new]}).json() == {"ids": [id_]}
    assert http.patch(path, json={"metadata": {"n": 1}}).json()["metadata"] == {"n": 1}
    page = http.get("/v1/documents", params={"where": '{"n": 1}', "characters": 3}).json()
    assert (page["total"], page["documents"][0]["text"]) == (1, "Wal")
    assert found(http, "ferry", where={"n": 1}) == [id_]
    assert [http.delete(path).status_code, http.get(path).status_code] == [200, 404]


def test_uploads_report_progress_and_failures_and_read_no_path(http, tmp_path):
    (tmp_path / "secret.txt").write_text("Secret.")
    files = [("files", (str(tmp_path / "secret.txt"), b"Walruses.")), ("files", ("b.pdf", b"cut"))]
    reply = http.post(
        "/v1/documents/upload?progress=true", files=files, data={"metadata": '{"a":1}'}
    )
    first, *_, last = map(json.loads, reply.text.splitlines())
    assert ("progress" in first, last["report"]["failed"][0][0]) == (True, "b.pdf")
    stored = http.post("/v1/documents/get", json={"ids": last["report"]["added"]}).json()
    assert [(d["text"], d["metadata"]) for d in stored["documents"]] == [("Walruses.", {"a": 1})]


def test_uploads_of_one_name_are_kept_apart_or_refused(http, handbook):
    def upload(*names, **form):
        files = [("files", (name, b"id,text\n1,Walruses.")) for name in names]
        return http.post("/v1/documents/upload", files=files, data=form).json()

    assert [upload("d.csv", id_prefix=who)["added"] for who in ("a/", "b/")] == [["a/1"], ["b/1"]]
    assert "same name" in upload("d.txt", "d.txt")["error"]["message"]
    assert upload("project/id_rsa", from_folder=True)["skipped"]
    assert len(handbook) == 17


@pytest.mark.parametrize("body", [{}, {"ids": []}, {"where": {}}, {"ids": None, "where": None}])
def test_an_empty_delete_deletes_nothing(http, handbook, body):
    http.post("/v1/documents/delete", json=body)
    assert http.delete("/v1/documents/").status_code == 400
    assert len(handbook) == 15


def test_what_the_command_line_changes_is_seen_by_the_next_request(http, handbook, tmp_path):
    (ferry,) = found(http, "ferry", k=1)
    (tmp_path / "new.txt").write_text("Walruses haul out.")
    assert run(["ingest", str(handbook.path), str(tmp_path / "new.txt")]) == 0
    assert run(["delete", str(handbook.path), ferry]) == 0
    assert found(http, "walruses", k=1) == [str(tmp_path / "new.txt")]
    assert ferry not in found(http, "ferry")


def test_clients_at_once_are_batched_and_get_their_own_results(http, handbook, monkeypatch):
    sizes, search_many = [], handbook.search_many

    def counted(queries, *given, **options):
        sizes.append(len(queries))
        time.sleep(0.05)
        return search_many(queries, *given, **options)

    def work(n):
        http.post(
            "/v1/documents", json={"documents": [{"id": f"n{n}", "text": f"Walrus {n * 111}."}]}
        )
        bad = http.post("/v1/search", json={"query": "x", "k": 1, "where": {"$no": 1}})
        return found(http, f"walrus {n * 111}", k=1), bad.status_code

    monkeypatch.setattr(handbook, "search_many", counted)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(1, 17))) == [([f"n{n}"], 400) for n in range(1, 17)]
    assert max(sizes) > 1


@pytest.mark.parametrize("stream", [True, False])
def test_searches_flow_during_an_answer_that_stops_when_its_client_leaves(
    http, monkeypatch, stream
):
    steps, advance = [], Decoding.advance

    def slow(self, tokens):
        steps.append(time.sleep(0.02))
        return advance(self, tokens).index_fill(2, tokens.new_tensor([2]), -1e9)  # never ends

    monkeypatch.setattr(Decoding, "advance", slow)
    connection = HTTPConnection(http.base_url.host, http.base_url.port)
    headers = {"Content-Type": "application/json"}
    connection.request(
        "POST", "/v1/chat/completions", json.dumps(CHAT | {"stream": stream}), headers
    )
    until(lambda: len(steps) > 3)
    assert found(http, "ferry")
    connection.close()
    until(lambda: 'hfystore_admitted{lane="answers"} 0.0' in http.get("/metrics").text)
    time.sleep(0.1)
    stopped = len(steps)
    time.sleep(0.2)
    assert len(steps) == stopped < 200


def test_a_full_queue_gets_429_while_searches_go_on(http, handbook, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(handbook, "add", lambda _: release.wait() and [])
    with ThreadPoolExecutor(64) as pool:
        writes = [
            pool.submit(http.post, "/v1/documents", json={"documents": []}) for _ in range(64)
        ]
        try:
            until(lambda: 'lane="writes"} 64.0' in http.get("/metrics").text)
            refused = http.post("/v1/documents", json={"documents": []})
            assert found(http, "ferry")
        finally:
            release.set()
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert all(write.result().is_success for write in writes)


def test_a_body_past_the_limit_gets_413_with_or_without_a_length(http, monkeypatch):
    monkeypatch.setattr(guard, "LARGEST_BODY", 1000)
    for content in (b" " * 2000, iter([b" " * 600] * 3)):
        reply = http.post(
            "/v1/search", content=content, headers={"Content-Type": "application/json"}
        )
        assert (reply.status_code, reply.json()["error"]["code"]) == (413, "too_large")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "127.0.0.1.other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_another_sites_page_can_neither_read_nor_write(http, handbook, headers):
    assert http.get("/v1/documents", headers=headers).status_code == 403
    reply = http.post("/v1/documents/upload", files={"files": ("a.txt", b"x")}, headers=headers)
    assert (reply.status_code, len(handbook)) == (403, 15)


def test_a_key_an_allowed_origin_and_read_only(serve, handbook):
    address = serve(create_app(handbook, "sesame", ["http://app.example"], read_only=True))
    http = httpx.Client(base_url=address, headers={"Host": "kb.example"}, trust_env=False)
    for path, status in [("/", 200), ("/health", 200), ("/metrics", 401), ("/v1/documents", 401)]:
        assert http.get(path, headers={"Authorization": "Bearer other"}).status_code == status
    http.headers.update({"Authorization": "Bearer sesame", "Origin": "http://app.example"})
    assert http.get("/v1/documents").headers["access-control-allow-origin"] == "http://app.example"
    assert http.post("/v1/documents", json={"documents": ["x"]}).status_code == 403


def test_another_address_needs_a_key(handbook, capsys, monkeypatch):
    monkeypatch.delenv("HFYSTORE_API_KEY", raising=False)
    assert run(["serve", str(handbook.path), "--host", "0.0.0.0"]) == 2
    assert "API key" in capsys.readouterr().err


def test_logs_hold_no_text_even_of_a_crash(http, handbook, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "hfystore")
    secret = "Xyzzy"
    monkeypatch.setattr(handbook, "add", lambda given: int(given[0]))
    assert http.post("/v1/documents", json={"documents": [secret]}).status_code == 500
    http.get(f"/v1/documents/{secret}")
    until(lambda: "get_document 404" in caplog.text)
    assert ("ValueError" in caplog.text, secret in caplog.text) == (True, False)


def test_the_command_serves_and_loads_no_upper_layers_to_search(handbook):
    code = (
        "import hfystore.model.checkpoint as c, hfystore.cli.app as a;"
        "c.Checkpoint.upper = None; a.main()"
    )
    command = [sys.executable, "-c", code, "serve", handbook.path, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stderr if line.startswith("Serving on"))
            http = httpx.Client(base_url=line.split()[-1], timeout=60, trust_env=False)
            assert found(http, "ferry", hops=1)
            assert http.post("/v1/rerank", json={"query": "a", "documents": ["b"]}).is_success
            assert http.post("/v1/explain", json={"query": "ferry"}).is_success
            assert http.post("/v1/chat/completions", json=CHAT).status_code == 500
        finally:
            server.terminate()


def test_the_server_keeps_to_its_schema(address, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    checks += ",response_schema_conformance"
    command = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "run",
        f"{address}/openapi.json",
        "--checks",
        checks,
    ]
    command += [
        "--phases",
        "examples,fuzzing",
        "--max-examples",
        "12",
        "--seed",
        "0",
        "--suppress-health-check",
        "all",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
