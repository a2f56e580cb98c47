"""Stores that are large enough for FAISS to be in use."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pytest
import torch
from vectors import make_matrices, plain_maxsim

from hfystore import CheckReport, TokenStore
from hfystore.store.matching import Probe

MATRICES = make_matrices(2000)
CPU = torch.device("cpu")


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
    probe = Probe(np.asarray(query), np.ones(len(query)), store.codec("keys"), store.device)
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


def test_the_tail_of_a_long_query_finds_candidates(store):
    noise = np.random.default_rng(1).normal(size=(100, 32))
    for n in range(5):
        assert top(store, np.concatenate([noise, MATRICES[n][:40]])) == [str(n)]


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


def index_files(store):
    return sorted((store.path / "index").glob("*.*"), key=lambda file: file.stat().st_size)


def index_of(store):
    return store.read(lambda view: view.index)


@pytest.mark.parametrize("damage", ["missing", "cut", "flipped"])
@pytest.mark.parametrize("which", [0, 1, 2], ids=["listing", "codebook", "segment"])
def test_a_damaged_index_is_rebuilt(store, damage, which):
    file = index_files(store)[which]
    data = file.read_bytes()
    file.unlink()
    if damage != "missing":
        half = len(data) // 2
        file.write_bytes(data[:half] + (b"\xff" * 9 + data[half + 9 :]) * (damage == "flipped"))
    assert len(candidates(store, MATRICES[3])) == 50
    assert top(store, MATRICES[3]) == ["3"]
    assert len(index_files(store)[which].read_bytes()) == len(data)
    assert all(b"\xff" * 9 not in file.read_bytes() for file in index_files(store))


def test_check_repairs_an_index_that_was_damaged_while_in_use(store):
    assert store.check() == CheckReport()
    index_files(store)[-1].unlink()
    assert "could not be read" in store.check().repaired[0]
    assert store.check() == CheckReport()


def test_check_finds_counts_that_are_not_the_tables(store):
    listing = json.loads((file := store.path / "index" / "listing.json").read_text())
    file.write_text(json.dumps(listing | {"segments": listing["segments"] * 2}))
    assert "twice" in store.check().repaired[0]
    assert top(store, MATRICES[3]) == ["3"]


def test_check_names_a_row_whose_bytes_changed(store):
    keys = store.table.latest().take(np.array([5]), ["keys"])[0]["keys"]
    (file,) = store.path.glob("*.lance/data/*")
    file.write_bytes(file.read_bytes().replace(keys[3].tobytes(), keys[4].tobytes()))
    assert TokenStore.open(store.path).check().faults == [
        "'5', passage 0: wrong checksum of its keys"
    ]


def test_a_saved_index_is_used_and_not_built_again(store):
    before = index_files(store)
    assert top(store, MATRICES[3]) == ["3"]
    assert index_files(store) == before


def test_the_mapped_lists_give_what_faiss_gives_from_its_own(store):
    for batch in range(3):  # so that segments are merged too
        store.add([f"{batch}-{n}" for n in range(300)], make_matrices(300, seed=batch + 5))
    store.optimize()
    index, snapshot = index_of(store), store.table.latest()
    codebook, (segment,) = index.codebook, index.segments
    rows = snapshot.rows_of_uids(index.uids)
    keys = np.concatenate([row["keys"] for row in snapshot.take(rows, ["keys"])])
    lists, codes, _ = codebook.encoder(CPU)(store.codec("keys").units(keys, CPU))
    slots = np.arange(len(rows)).repeat(snapshot.lengths[rows])
    shape = 32, codebook.lists, codebook.quantizer.M, 4, faiss.METRIC_INNER_PRODUCT
    plain = faiss.IndexIVFPQ(faiss.IndexFlatIP(32), *shape)
    plain.pq, plain.is_trained = codebook.quantizer, True
    for number in np.unique(lists).tolist():
        own = slots[lists == number], codes[lists == number]
        plain.invlists.add_entries(number, len(own[0]), *map(faiss.swig_ptr, own))
    reference = faiss.IndexIVFPQFastScan(plain)
    reference.nprobe, query = 3, MATRICES[9] / np.linalg.norm(MATRICES[9], axis=1, keepdims=True)
    nearest = codebook.centroids.nearest(query, 3)
    expected = reference.search_preassigned(query, 4096, nearest.lists, nearest.cosines)
    for *ours, cosines, found in zip(*segment.search(query, nearest, 4096), *expected, strict=True):
        real = (ours[1] >= 0) & (ours[1] < len(rows))
        assert sorted(zip(*(part[real] for part in ours), strict=True)) == sorted(
            zip(cosines[found >= 0], found[found >= 0], strict=True)
        )


def test_the_nearest_centroids_are_those_of_a_plain_product(store):
    centroids = index_of(store).codebook.centroids
    query = MATRICES[0][:21] / np.linalg.norm(MATRICES[0][:21], axis=1, keepdims=True)
    plain, nearest = query @ centroids.units(CPU).numpy().T, centroids.nearest(query, 5)
    np.testing.assert_allclose(np.hstack(nearest.table)[:, :21].T, plain, atol=0.02)
    np.testing.assert_allclose(nearest.cosines, np.sort(plain)[:, :-6:-1], atol=0.02)
    np.testing.assert_allclose(
        np.take_along_axis(plain, nearest.lists, 1), nearest.cosines, atol=0.02
    )


def test_the_index_retrains_when_new_vectors_are_unlike_the_old(store):
    trained_on = index_of(store).trained_on
    store.add([f"like{n}" for n in range(800)], make_matrices(800, seed=4))
    assert index_of(store).trained_on == trained_on < index_of(store).tokens
    store.add([f"unlike{n}" for n in range(1500)], [m[:, ::-1] for m in make_matrices(1500)])
    assert index_of(store).trained_on == index_of(store).tokens


def test_the_index_retrains_when_the_store_has_tripled(store):
    store.add([f"x{n}" for n in range(4100)], make_matrices(4100, seed=4))
    assert index_of(store).trained_on == store.info()["tokens"]


def test_search_many_equals_one_search_after_another(store):
    queries = make_matrices(20, tokens=(1, 90), seed=6)
    weights = [np.arange(len(query)) + 0.5 for query in queries]
    expected = [store.search(*pair) for pair in zip(queries, [5] * 20, weights, strict=True)]
    assert TokenStore.open(store.path).search_many(queries, 5, weights) == expected


def test_threads_add_and_search_at_once(store):
    extra = make_matrices(800, seed=3)

    def work(thread):
        mine = range(thread * 100, thread * 100 + 100)
        store.add([f"x{n}" for n in mine], [extra[n] for n in mine])
        return all(top(store, extra[n][:12]) == [f"x{n}"] for n in mine[::10])

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))
    assert len(store) == 2800
