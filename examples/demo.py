"""Ingest a folder, then answer one question without memory and with it.

python examples/demo.py [--docs FOLDER] [--question TEXT]
"""

import argparse
import hashlib
import sys
from pathlib import Path

from hfystore.cli.app import run

HANDBOOK = Path(__file__).parent / "handbook"
QUESTION = "What is the survey launch of Quillhaven Station called?"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--docs", default="", help="default: the handbook beside this file")
    parser.add_argument("--question", default="")
    parser.add_argument("--banks", default=".demo", help="where the demo keeps its banks")
    given = parser.parse_args()
    if given.docs and not given.question:
        parser.error('your own documents need a question: make demo DOCS=folder Q="..."')
    docs = Path(given.docs or HANDBOOK).expanduser().resolve()
    question = given.question or QUESTION
    # A bank for each folder, so that one folder's documents never answer for another's.
    bank = str(Path(given.banks) / hashlib.sha256(bytes(docs)).hexdigest()[:8])

    print(f"Ingesting {docs}", flush=True)
    status = run(["ingest", bank, str(docs), "--sync"])
    if not Path(bank).exists():
        return status
    print(f"\nQuestion: {question}")
    for heading, inject in (("Without memory", "none"), ("With memory", "states")):
        print(f"\n{heading}:", flush=True)
        if failed := run(
            ["ask", "--inject", inject, "--max-new-tokens", "96", "--", bank, question]
        ):
            return failed
    return status


if __name__ == "__main__":
    sys.exit(main())
