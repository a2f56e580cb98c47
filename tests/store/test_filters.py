import json
import operator

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hfystore import HfyError
from hfystore.store.fields import DocumentFields, Records
from hfystore.store.filters import compile_filter, spell_filter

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
    assert passing(Records(), RECORDS, where) == expected


def passing(index, records, where):
    texts = pa.array(list(map(json.dumps, records)), pa.large_string())
    return np.flatnonzero(compile_filter(where)(DocumentFields(index, lambda _: texts))).tolist()


VALUES = st.sampled_from([2**60, 2**60 + 1, 10**400, 0.5, 1, 1.0]) | st.text("aé记", max_size=2)
ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$eq": operator.eq}


@given(st.lists(st.lists(VALUES), min_size=1), st.sampled_from(list(ORDERS)), VALUES)
def test_the_index_equals_a_plain_loop_as_versions_pass(versions, name, operand):
    index = Records()
    for values in versions:
        expected = [
            n
            for n, value in enumerate(values)
            if isinstance(value, str) == isinstance(operand, str) and ORDERS[name](value, operand)
        ]
        assert (
            passing(index, [{"a": value} for value in values], {"a": {name: operand}}) == expected
        )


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
        nested(101),
    ],
)
def test_a_bad_filter_is_refused(where):
    with pytest.raises(HfyError):
        spell_filter(where)
