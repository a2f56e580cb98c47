"""nDCG@10 on a set's report half, before and after `tune` on its tuning half or its own text."""

import shutil
import tempfile
from dataclasses import asdict
from statistics import fmean

import numpy as np
from common import banks_of, parser
from ranking import marks, search
from timing import print_row, timed

from hfystore import Bank
from hfystore.evaluation.measures import interval

SETS = ("code", "fairytaleqa", "arguana-100", "hotpotqa-100", "nq-qed", "scifact", "squad-dev")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", default=SETS)
    arguments.add_argument("--no-pairs", action="store_true")
    given = arguments.parse_args()
    for name in given.sets:
        ((original, taught),) = banks_of(given, name, "tune", 1000)
        ((_, unseen),) = banks_of(given, name, "report", 1000)
        pairs = None if given.no_pairs else [(one.text, one.documents) for one in taught]
        with tempfile.TemporaryDirectory() as folder:
            bank = Bank.open(shutil.copytree(original.path, f"{folder}/bank"))
            bank.edition.loaded = original.encoder
            before = marks(unseen, search(bank, unseen))
            seconds, report = timed(bank.tune, pairs)
            after = marks(unseen, search(bank, unseen))
        gain = interval(np.subtract(after, before).tolist())
        print_row(name, {"before": fmean(before), "after": fmean(after), "gain": gain})
        print_row("  tune", asdict(report) | {"seconds": seconds})


if __name__ == "__main__":
    main()
