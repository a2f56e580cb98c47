"""Any order of operations leaves a bank equal to a dictionary, and its search to brute force."""

import shutil

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from workers import SMALL_INDEX, WORDS, text_of

from hfystore import Bank, Document

IDS, TEAMS = st.sampled_from([*"abcde", "it's"]), st.sampled_from(["x", "y", 3])


def test_a_bank_equals_a_dictionary(bank, tmp_path_factory, monkeypatch):
    for setting in SMALL_INDEX:
        monkeypatch.setattr(*setting)
    filler = [Document(text_of(f"f{n}"), f"f{n}", metadata={"team": "z"}) for n in range(45)]
    bank.add(filler)

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.expected = {document.id: document for document in filler}
            self.open(shutil.copytree(bank.path, tmp_path_factory.mktemp("machine") / "bank"))

        def open(self, path):
            self.bank = Bank.open(path)
            self.bank.edition.loaded = bank.encoder

        @rule(given=st.lists(st.tuples(IDS, st.integers(0, 9), TEAMS), max_size=4))
        def add(self, given):
            documents = [Document(text_of(v), id_, metadata={"team": t}) for id_, v, t in given]
            self.bank.add(documents)
            self.expected |= {document.id: document for document in documents}

        @rule(ids=st.lists(IDS | st.sampled_from(["f1", "f2"]), max_size=2))
        def delete(self, ids):
            gone = [self.expected.pop(id_) for id_ in ids if id_ in self.expected]
            assert self.bank.delete(ids) == len(gone)

        @rule(team=TEAMS)
        def delete_by_filter(self, team):
            kept = {k: d for k, d in self.expected.items() if d.metadata["team"] != team}
            assert self.bank.delete(where={"team": team}) == len(self.expected) - len(kept)
            self.expected = kept

        @rule(id_=IDS, team=TEAMS)
        def update(self, id_, team):
            if id_ in self.expected:
                self.bank.update(id_, {"team": team})
                self.expected[id_] = Document(self.expected[id_].text, id_, metadata={"team": team})

        @rule()
        def optimize(self):
            self.bank.optimize()

        @rule()
        def reopen(self):
            self.bank.close()
            self.open(self.bank.path)

        @rule(word=st.sampled_from(WORDS), team=TEAMS | st.just("z"))
        def search(self, word, team):
            allowed = [d for d in self.expected.values() if d.metadata["team"] == team]
            passages = [f"# {part}".strip() for d in allowed for part in d.text.split("# ")[1:]]
            every = self.bank.search(word, 999, {"team": team}, exact=True)
            assert sorted(hit.text for hit in every) == sorted(passages)
            brute = self.bank.rerank(word, [hit.text for hit in every[:3]])
            np.testing.assert_allclose([hit.score for hit in every[:3]], brute, atol=0.02)
            assert self.bank.search(word, 1, {"team": team}) == every[:1]

        @invariant()
        def holds_the_documents(self):
            assert {d.id: d for d in self.bank.list(limit=999)} == self.expected

        def teardown(self):
            assert self.bank.check().faults == []

    run_state_machine_as_test(Machine, settings=settings(max_examples=8, stateful_step_count=25))
