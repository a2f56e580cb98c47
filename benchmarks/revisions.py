"""Whether the later of two notes gives the answer, and whether other later notes mislead."""

import json
import re
import tempfile

import sets
from timing import print_row

from hfystore import Bank, Document


def main() -> None:
    lines = (sets.QUESTIONS / "changes.jsonl").read_text().splitlines()
    with tempfile.TemporaryDirectory() as folder, Bank.create(folder) as bank:
        for side, half in enumerate(sets.HALVES):
            changes, notes = list(map(json.loads, lines[side::2])), bank.collection(half)
            for name, year in (("earlier", 2025), ("later", 2026)):
                days = (f"{year}-{n + 1:02}-15" for n in range(len(changes)))
                notes.add([Document(one[name], updated=next(days)) for one in changes])
            answers = notes.ask_many([one["question"] for one in changes], max_new_tokens=32)
            right = 0
            for change, answer in zip(changes, answers, strict=True):
                right += bool(re.search(change["pattern"], answer.text, re.IGNORECASE))
                print(f"  {change['question']} {answer.text}")
            print_row(half, {"questions": len(changes), "the later is given": right})


if __name__ == "__main__":
    main()
