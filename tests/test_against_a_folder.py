"""After any edits, moves and interruptions, a sync leaves what a fresh ingest would."""

import shutil
from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from hfystore import Bank
from hfystore.store.table import Table

FOLDERS, STEMS = st.sampled_from(["", "sub/"]), st.sampled_from("abc")
WORDS = st.sampled_from(["tea", "rope", "oar"])
ROWS = st.lists(
    st.tuples(st.sampled_from(["", "1", "2"]), WORDS | st.just("a,bad,row")), max_size=4
)


def contents(bank):
    """Which of two tables keeps the plain ids depends on which came first."""
    found = bank.list(limit=999)
    return sorted(
        (d.source, d.id.rpartition("#")[2], d.text, str(d.title), str(d.metadata)) for d in found
    )


def test_a_sync_equals_a_fresh_ingest(empty_bank, tmp_path_factory, monkeypatch):
    monkeypatch.setattr("hfystore.writing.writer._COMMIT_TOKENS", 10)
    commit = Table._commit

    def new_bank():
        bank = Bank.open(shutil.copytree(empty_bank.path, tmp_path_factory.mktemp("bank") / "kb"))
        bank.edition.loaded = empty_bank.encoder
        return bank

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.bank, self.root = new_bank(), tmp_path_factory.mktemp("files") / "root"
            (self.root / "sub").mkdir(parents=True)
            for n in range(12):  # by these, a folder is known wherever it goes
                (self.root / f"fixed-{n}.log").write_text(f"Fixed {n}.")
            self.bank.ingest(self.root, metadata={"user": "ann"})

        def pick(self, n):
            files = sorted(path for path in self.root.rglob("?.*"))
            return files[n % len(files) :][:1] if files else []

        @rule(folder=FOLDERS, stem=STEMS, text=WORDS | st.just(""))
        def write_text(self, folder, stem, text):
            (self.root / f"{folder}{stem}.txt").write_text(text)

        @rule(folder=FOLDERS, stem=STEMS, rows=ROWS)
        def write_table(self, folder, stem, rows):
            lines = ["id,text", f"{folder}{stem},first", *map(",".join, rows)]
            (self.root / f"{folder}{stem}.csv").write_text("\n".join(lines))

        @rule(n=st.integers(0, 9), folder=FOLDERS, stem=STEMS, keep=st.booleans())
        def move_or_copy(self, n, folder, stem, keep):
            for file in self.pick(n):
                if (target := self.root / f"{folder}{stem}{file.suffix}") != file:
                    (shutil.copy if keep else shutil.move)(file, target)

        @rule(n=st.integers(0, 9))
        def delete(self, n):
            for file in self.pick(n):
                file.unlink()

        @rule()
        def move_the_folder(self):
            self.root = self.root.rename(self.root.with_name(f"{self.root.name}x"))

        @rule(commits=st.integers(0, 3), sync=st.booleans())
        def die_in_an_ingest(self, commits, sync):
            left = iter(range(commits))

            def or_die(*arguments):
                if next(left, None) is None:
                    raise KeyboardInterrupt
                return commit(*arguments)

            with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
                patch.setattr(Table, "_commit", or_die)
                self.bank.ingest(self.root, sync=sync)

        @rule()
        def ingest(self):
            self.bank.ingest(self.root)

        def teardown(self):
            self.bank.ingest(self.root, sync=True)
            (fresh := new_bank()).ingest(self.root, metadata={"user": "ann"})
            assert contents(self.bank) == contents(fresh)
            assert [one.path for one in self.bank.sources()] == [str(self.root)]
            assert self.bank.check().faults == []

    run_state_machine_as_test(Machine, settings=settings(max_examples=12, stateful_step_count=25))
