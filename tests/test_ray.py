"""Ingest on a real Ray cluster of two nodes."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from services import RAY_ENVIRONMENT, RAY_ON_LOOPBACK, WEED, ray_cluster, wait_for
from tiny import HANDBOOK

from hfystore import Bank, CheckReport, File, HfyError
from hfystore.retrieval.encoder import Encoder


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, request):
    with pytest.MonkeyPatch.context() as patch:
        environment = request.getfixturevalue("s3_server") if WEED else {}
        for name, value in (environment | RAY_ENVIRONMENT).items():
            patch.setenv(name, value)
        with ray_cluster(tmp_path_factory.mktemp("ray")) as address:
            yield address


@pytest.fixture
def corpus(tmp_path):
    records = ({"id": n, "text": f"Log {n}. " + "The ferry is late. " * 40} for n in range(900))
    (tmp_path / "logs.jsonl").write_text("\n".join(map(json.dumps, records)))
    return tmp_path / "logs.jsonl"


def decoded(bank):
    """Each passage's keys, by uid."""
    rows = bank.store.table.read(lambda seen: seen.take(np.argsort(seen.uids), ["uid", "keys"]))
    return {row["uid"]: bank.store.codec("keys").decode(row["keys"]) for row in rows}


def test_it_gives_the_report_and_the_bank_of_a_local_ingest(
    cluster, s3, bank, tiny_model, tiny_embedder, monkeypatch
):
    twice = b'{"id": "a", "text": "Tea."}\nnot JSON\n'
    paths = [HANDBOOK, File(twice, "one.jsonl"), File(twice, "two.jsonl"), File(b"%PDF", "cut.pdf")]
    expected, remote = (
        bank.ingest(paths, metadata={"site": 1}),
        Bank.create(s3, tiny_model, embedder=tiny_embedder),
    )
    monkeypatch.setattr(Encoder, "fill", None)  # the driver encodes nothing
    assert remote.ingest(paths, metadata={"site": 1}, ray=cluster) == expected
    remote.collection("ann").ingest(paths, ray=cluster)
    assert (len(remote.collection("ann")), remote.collections()) == (len(bank), ["ann"])
    assert (remote.list(), remote.check()) == (bank.list(), CheckReport())
    ours, theirs = decoded(bank), decoded(remote)
    assert ours.keys() == theirs.keys()
    assert min((ours[uid] * theirs[uid]).sum(1).min() for uid in ours) > 0.98  # bfloat16 rounds


def test_a_killed_worker_and_a_killed_driver_lose_and_repeat_nothing(cluster, bank, corpus):
    command = [sys.executable, "-m", "hfystore", "ingest", bank.path, corpus, "--ray", cluster]
    with subprocess.Popen(command) as driver:
        wait_for(lambda: len(bank))
        driver.kill()

    def workers():
        """Of the cluster that this process started."""
        found = []
        for process in psutil.Process().children(recursive=True):
            try:
                found += [process] * ("_Worker" in "".join(process.cmdline()[:1]))
            except psutil.Error:
                continue
        return found

    wait_for(lambda: not workers())
    stored = len(bank)
    assert 0 < stored < 900
    with ThreadPoolExecutor(1) as pool:
        resumed = pool.submit(
            subprocess.run, [*command, "--json"], stdout=subprocess.PIPE, check=True
        )
        wait_for(lambda: len(bank) > stored)
        workers()[0].kill()
        assert len(bank) < 900
    report = json.loads(resumed.result().stdout)
    assert (len(report["unchanged"]), len(report["added"])) == (stored, 900 - stored)
    assert (len(bank), bank.check()) == (900, CheckReport())


def test_a_local_ray_reports_a_document_that_a_worker_refuses(tmp_path, tiny_model):
    (tmp_path / "long.txt").write_text("word " * 2000)
    (tmp_path / "short.txt").write_text("Tea.")
    command = [sys.executable, "-m", "hfystore", "ingest", "kb", "long.txt", "short.txt", "--json"]
    command += ["--model", tiny_model, "--preset", "paper", "--ray", "local"]
    environment = os.environ | RAY_ENVIRONMENT | RAY_ON_LOOPBACK
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=environment)
    report = json.loads(done.stdout)
    assert (done.returncode, report["added"]) == (1, [str(tmp_path / "short.txt")])
    assert "window" in report["failed"][0][1]


def test_a_wrong_call_is_refused(bank, cluster):
    for options, cause in [({"workers": 2}, "ray"), ({"ray": cluster, "workers": 3}, "room for 2")]:
        with pytest.raises(HfyError, match=cause):
            bank.ingest(HANDBOOK, **options)
