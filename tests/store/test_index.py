"""Stores that are large enough for FAISS to be in use."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from vectors import make_matrices, plain_maxsim

from hfystore import TokenStore
from hfystore.store.matching import Probe

MATRICES = make_matrices(2000)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with TokenStore.create(tmp_path_factory.mktemp("indexed") / "store", dim=32) as store:
        about = [{"n": n, "even": n % 2 == 0} for n in range(len(MATRICES))]
        store.add(map(str, range(len(MATRICES))), MATRICES, about)
    return store.path


@pytest.fixture
def store(built, tmp_path):
    return TokenStore.open(shutil.copytree(built, tmp_path / "mémoire_記憶"))


def top(store, query, k=1, **options):
    return [match.id for match in store.search(query, k, **options)]


def candidates(store, query):
    probe = Probe(
        store.codec("keys").decode(store.codec("keys").encode(query)),
        np.ones(len(query)),
        store.codec("keys"),
        store.device,
    )
    return store.read(lambda view: view.by_tokens(probe, 50, None))


def test_faiss_narrows_the_search(store):
    assert len(candidates(store, store.get(["7"])[0])) == 50


@pytest.mark.parametrize("where", [None, {"even": True}])
def test_the_index_keeps_the_recall_of_brute_force(store, where):
    allowed, found = range(0, len(MATRICES), 2 if where else 1), []
    for query in make_matrices(15, tokens=(6, 12), seed=1):
        best = [
            str(n) for n in sorted(allowed, key=lambda n: -plain_maxsim(query, MATRICES[n]))[:10]
        ]
        assert len(set(top(store, query, 10, where=where, exact=True)) & set(best)) >= 8
        found.append(len(set(top(store, query, 10, where=where)) & set(best)) / 10)
    assert np.mean(found) >= 0.9


def test_every_survivor_is_found_after_deleting_and_adding_again(store):
    store.delete(map(str, range(600)))
    store.add(map(str, range(300)), MATRICES[:300])
    store.add(map(str, range(600, 900)), changed := make_matrices(300, seed=2))
    store.delete(map(str, range(100, 200)))
    expected = {n: MATRICES[n] for n in (*range(100), *range(200, 300), *range(900, 2000))}
    expected |= dict(enumerate(changed, 600))
    for stage in ("written", "reopened", "optimized"):
        store = TokenStore.open(store.path) if stage == "reopened" else store
        if stage == "optimized":
            store.optimize()
        assert len(store) == len(expected)
        for n in list(expected)[::13]:
            assert top(store, expected[n][:12]) == [str(n)]
        for n in (150, 450):
            assert {int(id_) for id_ in top(store, MATRICES[n], 50)} <= expected.keys()


def test_k_beyond_what_faiss_returns_still_gives_everything_once(store):
    assert sorted(map(int, top(store, MATRICES[0][:1], 5000))) == list(range(len(MATRICES)))


def test_a_filter_applies_before_the_shortlist_is_cut(store):
    assert sorted(top(store, MATRICES[0], 3, where={"n": {"$in": [5, 6, 7]}})) == ["5", "6", "7"]


def test_another_handles_writes_are_seen_at_once(store):
    assert top(store, MATRICES[1]) == ["1"]
    writer = TokenStore.open(store.path)
    writer.delete(["1"])
    writer.add(["new"], [MATRICES[1]])
    assert top(store, MATRICES[1]) == ["new"]


@pytest.mark.parametrize("damage", ["missing", "cut", "flipped"])
def test_a_damaged_index_is_rebuilt(store, damage):
    file = store.path / "index.zip"
    data = file.read_bytes()
    file.unlink()
    if damage != "missing":
        half = len(data) // 2
        file.write_bytes(data[:half] + (bytes(999) + data[half + 999 :]) * (damage == "flipped"))
    assert top(store, MATRICES[3]) == ["3"]
    assert len(file.read_bytes()) == len(data)
    assert bytes(999) != file.read_bytes()[len(data) // 2 :][:999]


def test_a_saved_index_is_used_and_not_built_again(store):
    before = (store.path / "index.zip").stat().st_mtime_ns
    assert top(store, MATRICES[3]) == ["3"]
    store.close()
    assert (store.path / "index.zip").stat().st_mtime_ns == before


def test_threads_add_and_search_at_once(store):
    extra = make_matrices(800, seed=3)

    def work(thread):
        mine = range(thread * 100, thread * 100 + 100)
        store.add([f"x{n}" for n in mine], [extra[n] for n in mine])
        return all(top(store, extra[n][:12]) == [f"x{n}"] for n in mine[::10])

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))
    assert len(store) == 2800
