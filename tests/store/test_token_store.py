import json
import shutil
from concurrent.futures import ThreadPoolExecutor, wait

import lancedb
import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from vectors import make_matrices, plain_maxsim

from hfystore import HfyError, TokenStore


@pytest.fixture
def store(tmp_path):
    return TokenStore.create(tmp_path / "store", dim=2)


def ids_of(matches):
    return [match.id for match in matches]


@pytest.mark.parametrize(("codec", "error"), [("int8", 0.004), ("int4", 0.06), ("float32", 1e-5)])
def test_scores_are_the_weighted_mean_of_the_best_cosines(tmp_path, codec, error, device):
    store = TokenStore.create(tmp_path / "store", dim=37, codec=codec, device=device)
    query, *matrices = make_matrices(21, dim=37, tokens=(1, 40))
    weights = np.arange(len(query)) + 1.0
    store.add(map(str, range(20)), [torch.from_numpy(matrix) for matrix in matrices])
    found = store.search(query, k=20, weights=weights)
    assert [m.score for m in found] == sorted((m.score for m in found), reverse=True)
    for match in found:
        assert match.score == pytest.approx(
            plain_maxsim(query, matrices[int(match.id)], weights), abs=error
        )


def test_rows_are_ragged_arrow_lists_in_lancedb(store):
    store.add(["a", "b"], [[[1, 0]], [[0, 1]] * 3])
    rows = lancedb.connect(store.path).open_table("passages").to_arrow().sort_by("id")
    assert pa.types.is_large_list(rows["keys"].type)
    assert list(map(len, rows["keys"].to_pylist())) == [1, 3]


def test_padding_never_wins(store):
    store.add(["a"], [[[-1, 0]]])
    assert store.search([[1, 0]])[0].score == pytest.approx(-1)
    store.add(["b"], [[[0, 1]] * 30])
    assert [(m.id, round(m.score, 5)) for m in store.search([[1, 0]])] == [("b", 0), ("a", -1)]


def test_k_may_exceed_the_store(store):
    assert store.search([[1, 0]], k=50) == []
    store.add(["a", "b"], [[[1, 0]], [[0, 1]]])
    assert ids_of(store.search([[1, 0]], k=50)) == ["a", "b"]


def test_upsert_get_and_delete(store):
    store.add(["a", "b", "a"], [[[1, 0]], [[0, 3]], [[2, 2], [0, 0]]], [{}, {"n": 1}, None])
    store.add(["b"], [[[-4, 0]]], [{"n": 2}])
    assert len(store) == 2
    b, a = store.get(["b", "nobody", "a"])
    torch.testing.assert_close(torch.cat([b, a]), torch.tensor([[-4.0, 0], [2, 2], [0, 0]]))
    assert store.search([[-1, 0]], k=1)[0].metadata == {"n": 2}
    assert (store.delete([]), store.delete(["a", "nobody"]), store.delete(where={"n": 2})) == (
        0,
        1,
        1,
    )
    assert len(store) == 0


def test_a_huge_channel_is_kept(store):
    store.add(["a"], [[[90_000, 2_000]]])
    torch.testing.assert_close(
        store.get(["a"])[0], torch.tensor([[90_000.0, 2_000]]), atol=360, rtol=0
    )
    assert store.search([[90_000, 2_000]])[0].score == pytest.approx(1)


@pytest.mark.parametrize(
    "bad",
    [[[np.nan, 0]], [[np.inf, 0]], [[1, 2, 3]], [1, 2], np.empty((0, 2)), "text", [[1, 2], [3]]],
)
def test_a_bad_matrix_is_refused_and_nothing_is_written(store, bad):
    with pytest.raises(HfyError, match="'bad'"):
        store.add(["good", "bad"], [[[1, 0]], bad])
    with pytest.raises(HfyError, match="query"):
        store.search(bad)
    assert len(store) == 0


@pytest.mark.parametrize(
    "options", [{"k": 0}, {"weights": [1, 1]}, {"weights": [0]}, {"effort": 0}]
)
def test_bad_search_options_are_refused(store, options):
    with pytest.raises(HfyError, match=next(iter(options))):
        store.search([[1, 0]], **options)


def test_an_id_of_any_characters_matches_only_itself(store):
    store.add(["other"], [[[1, 0]]])

    @given(st.text(min_size=1) | st.text("'\"\\%_` x\0", min_size=1))
    def check(id_):
        for _ in range(2):
            store.add([id_], [[[0, 1]]])
        assert ids_of(store.search([[0, 1]])) == [id_, "other"]
        assert (store.delete([id_]), len(store)) == (1, 1)

    check()


def test_many_small_writes_leave_few_files(store):
    for n in range(150):
        store.add([str(n)], [[[1, n]]])
    assert len(store) == 150
    assert sum(path.is_file() for path in store.path.rglob("*")) < 120


def test_a_reader_whose_version_is_pruned_moves_on(store):
    store.add(["a"], [[[1, 0]]])
    writer, attempts = TokenStore.open(store.path), []

    def read(snapshot):
        if not attempts:
            writer.add(["a"], [[[0, 1]]])
            writer.optimize()
        attempts.append(snapshot.version)
        return snapshot.take(np.array([0]), ["keys"])

    assert len(store.table.read(read)) == 1
    assert len(attempts) == 2


def test_a_reader_that_is_too_slow_for_a_writer_still_finishes(store):
    store.add(["a"], [[[1, 0]]])
    writer, writes = TokenStore.open(store.path), []

    def write(n):
        writer.add(["a"], [[[n, 1]]])
        writer.optimize()

    def read(snapshot):
        writes.append(pool.submit(write, len(writes)))
        wait(writes, timeout=1)
        return snapshot.take(np.array([0]), ["keys"])

    with ThreadPoolExecutor(1) as pool:
        assert len(store.table.read(read)) == 1


def test_a_store_that_is_replaced_under_a_handle_is_read_anew(store):
    store.add(["a"], [[[1, 0]]])
    assert ids_of(store.search([[1, 0]])) == ["a"]
    shutil.rmtree(store.path)
    TokenStore.create(store.path, 2).add(["b"], [[[1, 0]]])
    assert ids_of(store.search([[1, 0]])) == ["b"]


def test_creating_and_opening_never_harm_what_is_there(store, tmp_path):
    store.add(["a"], [[[1, 0]]])
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("mine")
    for call, cause in (
        (lambda: TokenStore.create(store.path, 2), "already holds"),
        (lambda: TokenStore.create(store.path, 3, exist_ok=True), "2 dimensions"),
        (lambda: TokenStore.create(tmp_path / "notes", 2), "other files"),
        (lambda: TokenStore.create(tmp_path / "notes" / "a.txt", 2), "is a file"),
        (lambda: TokenStore.open(tmp_path / "missing"), "no bank"),
    ):
        with pytest.raises(HfyError, match=cause):
            call()
    assert len(TokenStore.create(store.path, 2, exist_ok=True)) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes", "store"]


def test_a_store_without_its_manifest_is_not_overwritten(store):
    store.add(["a"], [[[1, 0]]])
    (store.path / "hfystore.json").unlink()
    with pytest.raises(HfyError, match="lost its"):
        TokenStore.create(store.path, 2)


def test_a_newer_format_is_refused(store):
    assert store.manifest["format"] == 3
    (store.path / "hfystore.json").write_text(json.dumps(store.manifest | {"format": 99}))
    with pytest.raises(HfyError, match="format 99"):
        TokenStore.open(store.path)


def test_a_closed_store_says_so(store):
    store.close()
    with pytest.raises(HfyError, match="closed"):
        len(store)
