import pytest

from hfystore import HfyError
from hfystore.store.filters import compile_filter

RECORDS = [
    {},
    {"page": 3, "tags": ["a", "b"], "ok": True},
    {"page": "iv", "lang": "fr", "a.b `c`": "5 o'clock"},
    {"page": 1.0, "ok": 1, "author": {"name": "Q"}, "lang": None},
]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"page": 3}, [1]),
        ({"page": 1}, [3]),
        ({"page": "3"}, []),
        ({"ok": True}, [1]),
        ({"page": {"$ne": 3}}, [0, 2, 3]),
        ({"page": {"$gt": 1}}, [1]),
        ({"page": {"$gte": 1, "$lt": 3}}, [3]),
        ({"page": {"$lte": "v"}}, [2]),
        ({"page": {"$in": [3, "iv"]}}, [1, 2]),
        ({"page": {"$nin": [3, "iv"]}}, [0, 3]),
        ({"page": {"$not": {"$gt": 1}}}, [0, 2, 3]),
        ({"lang": {"$exists": True}}, [2, 3]),
        ({"lang": None}, [0, 1, 3]),
        ({"tags": "a"}, [1]),
        ({"tags": ["a", "b"]}, [1]),
        ({"author.name": "Q"}, [3]),
        ({"author": {"name": "Q"}}, [3]),
        ({"a.b `c`": "5 o'clock"}, [2]),
        ({"$or": [{"page": 3}, {"lang": "fr"}]}, [1, 2]),
        ({"$and": [{"page": 3}, {"lang": "fr"}]}, []),
        ({"$not": {"page": 3}}, [0, 2, 3]),
    ],
)
def test_filters_follow_mongo(where, expected):
    test = compile_filter(where)
    assert [n for n, record in enumerate(RECORDS) if test(record)] == expected


def nested(depth):
    return {"$not": nested(depth - 1)} if depth else {"a": 1}


@pytest.mark.parametrize(
    "where",
    [
        "a=1",
        {"$like": 1},
        {"a": {"$regex": "x"}},
        {"a": {"$in": "xy"}},
        {"a": {"$gt": None}},
        {"$and": []},
        {"$or": [{}]},
        {"a": object()},
        nested(100),
    ],
)
def test_a_bad_filter_is_refused(where):
    with pytest.raises(HfyError):
        compile_filter(where)
