"""A bank in a bucket of a real S3 server. Each handle stands for a machine: they share no lock."""

import json
import shutil
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx
import numpy as np
import pytest
from botocore.client import BaseClient
from botocore.exceptions import ClientError
from services import KEY, READER, SECRET
from tiny import HANDBOOK

from hfystore import Bank, CheckReport, Document, HfyError, TokenStore
from hfystore.cli.app import run
from hfystore.server.app import create_app
from hfystore.store.bucket import Bucket
from hfystore.store.indexing.builder import Builder
from hfystore.store.table import Table
from hfystore.writing import reencoding


def in_parallel(work, count):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def contents(address):
    bucket = Bucket.at(address)
    return b"".join(bucket.read(entry.name) for entry in bucket.entries())


def before_the_next_commit(monkeypatch, interloper):
    commit = Table._commit

    def late(*arguments):
        monkeypatch.setattr(Table, "_commit", commit)
        interloper()
        return commit(*arguments)

    monkeypatch.setattr(Table, "_commit", late)


def test_a_bank_in_a_bucket_is_the_bank_in_a_folder(
    s3, handbook, tiny_model, tiny_embedder, capsys
):
    assert (
        run(["ingest", s3, str(HANDBOOK), "--model", tiny_model, "--embedder", tiny_embedder]) == 0
    )
    bank = Bank.open(s3)
    assert (bank.list(), bank.search("ferry")) == (handbook.list(), handbook.search("ferry"))
    options = {"abstain": False, "max_new_tokens": 3}
    assert bank.ask("Which boat?", **options) == handbook.ask("Which boat?", **options)
    assert not bank.ingest(HANDBOOK).added
    bank.update(first := bank.list()[0].id, {"it's": "é"})
    assert bank.delete(where={"it's": "é"}) == 1
    bank.optimize()
    assert (bank.holds([first]), bank.check(), bank.info()["path"]) == (set(), CheckReport(), s3)
    assert not any(secret.encode() in contents(s3) for secret in (KEY, SECRET))


def test_a_folder_that_is_copied_to_a_bucket_opens_there(s3, handbook):
    for file in filter(lambda path: path.is_file(), handbook.path.rglob("*")):
        Bucket.at(s3).upload(file.relative_to(handbook.path).as_posix(), file)
    assert Bank.open(s3).search("ferry") == handbook.search("ferry")
    Bank.open(s3).reencode(layer=1)
    assert (
        len({entry.name.split("/")[0] for entry in Bucket.at(s3).entries() if "/" in entry.name})
        == 1
    )


def test_of_several_creators_one_wins_and_all_write_to_its_store(s3):
    in_parallel(lambda n: TokenStore.create(s3, 2, exist_ok=True).add([str(n)], [[[1, n]]]), 4)
    assert len(TokenStore.open(s3)) == 4
    assert len({entry.name.split("/")[0] for entry in Bucket.at(s3).entries()}) == 2


def test_racing_writers_leave_one_whole_version_of_each_document(s3, tiny_model, tiny_embedder):
    encoder = Bank.create(s3, tiny_model, embedder=tiny_embedder).encoder

    def write(writer):
        bank = Bank.open(s3)
        bank.edition.loaded = encoder
        for n in range(6):
            text = "\n\n".join([f"Writer {writer}. " + "The ferry is late. " * 20] * (1 + writer))
            bank.add([Document(text, f"both-{n % 3}"), Document("Tea.", f"{writer}-{n}")])
            bank.delete([f"both-{n % 3}"] * (n == writer))

    in_parallel(write, 4)
    bank = Bank.open(s3)
    assert bank.check() == CheckReport()
    assert len(bank.holds(f"{writer}-{n}" for writer in range(4) for n in range(6))) == 24
    for document in bank.get(f"both-{n}" for n in range(3)):
        assert document.text.count(document.text[:9]) == 1 + int(document.text[7])


def test_a_new_id_that_another_machine_adds_first_is_not_added_twice(s3, monkeypatch):
    ours, theirs = TokenStore.create(s3, 2), TokenStore.open(s3)
    before_the_next_commit(monkeypatch, lambda: theirs.add(["a"], [[[1, 0]]]))
    ours.add(["a"], [[[0, 1]]])
    assert (len(theirs), theirs.get(["a"])[0].tolist()) == (1, [[0, 1]])


def test_a_document_that_leaves_a_filter_during_a_delete_stays(s3, monkeypatch):
    ours, theirs = TokenStore.create(s3, 2), TokenStore.open(s3)
    ours.add(["a", "b"], [[[1, 0]]] * 2, {"old": True})
    before_the_next_commit(monkeypatch, lambda: theirs.add(["a"], [[[0, 1]]], {"old": False}))
    assert (ours.delete(where={"old": True}), len(ours.get(["a"]))) == (1, 1)


@pytest.mark.parametrize("moment", ["after the last copy", "after the swap"])
def test_no_write_is_lost_to_a_reencode(s3, tiny_model, tiny_embedder, monkeypatch, moment):
    bank, other = Bank.create(s3, tiny_model, embedder=tiny_embedder), Bank.open(s3)
    bank.add([Document("Tea.", "tea")])
    catch_up, passes = reencoding._catch_up, []

    def then_write(*arguments):
        passes.append(catch_up(*arguments))
        if len(passes) == 4:
            other.add([Document("Otters.", "otters")])

    if moment == "after the swap":
        before_the_next_commit(monkeypatch, lambda: bank.reencode(layer=1))
        other.add([Document("Otters.", "otters")])
    else:
        monkeypatch.setattr(reencoding, "_catch_up", then_write)
        bank.reencode(layer=1)
    for handle in (bank, other, Bank.open(s3)):
        assert ([one.id for one in handle.list()], handle.identity.layer) == (["otters", "tea"], 1)


def test_a_conditional_write_that_meets_another_is_tried_again(s3, handbook, monkeypatch):
    bank, call, refused = handbook.copy(s3), BaseClient._make_api_call, []

    def busy(client, operation, arguments):
        if "IfMatch" in arguments and len(refused) < 2 and b"seal" not in arguments["Body"]:
            refused.append(operation)
            raise ClientError({"Error": {"Code": "ConditionalRequestConflict"}}, operation)
        return call(client, operation, arguments)

    monkeypatch.setattr(BaseClient, "_make_api_call", busy)
    bank.reencode(layer=1)
    assert (len(refused), Bank.open(s3).identity.layer, bank.list()) == (2, 1, handbook.list())


def test_lance_is_told_the_buckets_own_region(s3, monkeypatch):
    def elsewhere(_client, operation, _arguments):
        headers = {"HTTPHeaders": {"x-amz-bucket-region": "eu-north-1"}}
        raise ClientError({"Error": {"Code": "301"}, "ResponseMetadata": headers}, operation)

    monkeypatch.setattr(BaseClient, "_make_api_call", elsewhere)
    assert Bucket.at(s3).options["aws_region"] == "eu-north-1"


def test_reencode_copies_to_a_bucket_and_back(s3, handbook, tmp_path):
    assert handbook.reencode(s3).reencode(tmp_path / "back").list() == handbook.list()


def test_deleted_text_goes_once_no_writer_can_need_its_version(
    s3, tiny_model, tiny_embedder, monkeypatch
):
    bank = Bank.create(s3, tiny_model, embedder=tiny_embedder)
    bank.add([Document("XyzzyPlugh", "gone"), "Tea."])
    bank.delete(["gone"])
    bank.optimize()
    assert b"XyzzyPlugh" in contents(s3)
    monkeypatch.setattr("hfystore.store.upkeep.SHARED_GRACE", timedelta(0))
    bank.optimize()
    assert b"XyzzyPlugh" not in contents(s3)


def test_replicas_map_one_index_from_their_caches(s3, monkeypatch, tmp_path):
    matrices = np.random.default_rng(0).normal(size=(1200, 64, 16))
    writer = TokenStore.create(s3, 16)
    writer.add(map(str, range(1200)), matrices)
    expected = writer.search(matrices[7][:8])
    monkeypatch.setenv("HFYSTORE_CACHE", str(cache := tmp_path / "replica"))
    with monkeypatch.context() as patch:
        patch.setattr(Builder, "covering", None)
        assert TokenStore.open(s3).search(matrices[7][:8]) == expected
        largest = max(cache.glob("*/*.*"), key=lambda file: file.stat().st_size)
        largest.write_bytes(b"damaged")
        assert TokenStore.open(s3).search(matrices[7][:8]) == expected
    # One that may only read builds what is missing once, for itself.
    (writer.data / "index").remove()
    shutil.rmtree(cache)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", READER)
    replica = TokenStore.open(s3)
    assert replica.search(matrices[7][:8]) == expected
    assert not replica.read(lambda view: view.waiting)
    with pytest.raises(HfyError, match="cannot write") as caught:
        replica.add(["x"], matrices[:1])
    assert READER not in "".join(traceback.format_exception(caught.value))


def test_two_servers_share_a_bank(s3, tiny_model, tiny_embedder, serve):
    first, second = (
        serve(create_app(Bank.create(s3, tiny_model, embedder=tiny_embedder, exist_ok=True)))
        for _ in "12"
    )
    documents = {"documents": [{"id": "otters", "text": "Otters swim here."}]}
    httpx.post(f"{first}/v1/documents", json=documents, timeout=60).raise_for_status()
    found = httpx.post(f"{second}/v1/search", json={"query": "otters"}, timeout=60)
    assert "Otters swim here." in json.dumps(found.json())


@pytest.mark.parametrize(
    ("address", "changes", "cause"),
    [
        ("s3://banks/nothing", {}, "no bank"),
        ("s3://elsewhere/kb", {}, "NoSuchBucket|no bank"),
        ("s3://banks/kb", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch"),
        (f"s3://{KEY}:{SECRET}@banks/kb", {}, "environment"),
        ("s3://banks/a/../b", {}, "BUCKET/PREFIX"),
    ],
)
def test_an_error_names_its_cause_and_no_credential(s3, monkeypatch, address, changes, cause):
    for name, value in changes.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(HfyError, match=cause) as caught:
        Bank.open(address)
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_a_prefix_that_holds_other_files_is_left_alone(s3):
    Bucket.at(s3).write("photo.jpg", b"x")
    with pytest.raises(HfyError, match="other files"):
        TokenStore.create(s3, 2)


def test_a_bank_that_lost_its_manifest_is_not_replaced_and_a_neighbour_is_not_swept(
    s3, tiny_model, tiny_embedder
):
    bank = Bank.create(s3, tiny_model, embedder=tiny_embedder)
    bank.add(["Tea."])
    TokenStore.create(f"{s3}/index", 2).add(["a"], [[[1, 0]]])
    bank.optimize()
    assert len(TokenStore.open(f"{s3}/index")) == 1
    Bucket.at(f"{s3}/index").remove(["hfystore.json"])
    with pytest.raises(HfyError, match="lost its"):
        TokenStore.create(f"{s3}/index", 2, exist_ok=True)
