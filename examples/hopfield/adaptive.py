"""Accuracy of fixed and learned similarities: how often the source has the best score.

python examples/hopfield/adaptive.py [--mnist FOLDER] [--tables NAME...]
"""

import argparse
import resource
import time
from pathlib import Path

import torch
from patterns import Variants, mnist, uniform

from hfystore.hopfield import Footprint, Hopfield

PATTERNS, PAIRS = 2048, 8192
FIXED, LEARNED = ("dot", "cosine", "distance"), ("footprint", "adaptive")


def row(name: str, variants: Variants, count: int, similarities: dict | None = None) -> None:
    pairs, (queries, sources) = variants.draw(PAIRS), variants.draw(count)
    every = similarities or {one: one for one in FIXED + LEARNED} | {"truth": variants.likelihood}
    print(f"{name:16}", end="")
    for label, similarity in every.items():
        memory = Hopfield(variants.patterns, similarity)
        if list(memory.parameters()):
            memory.fit(*pairs)
        with torch.no_grad():
            right = memory.scores(queries).argmax(1) == sources
        print(f"  {label} {right.float().mean():.3f}", end="", flush=True)
    print()


def mixed(_folder: Path | None) -> None:
    for level in (0.4, 0.5):
        row(f"mixed {level}", Variants.of(uniform(PATTERNS, 64), level, level, level), 4000)


def single(_folder: Path | None) -> None:
    kinds = {"noise 1.2": (0, 1.2, 0), "masks 0.8": (0, 0, 0.8), "bias 1.5": (1.5, 0, 0)}
    for name, levels in kinds.items():
        row(name, Variants.of(uniform(PATTERNS, 64), *levels), 1000)


def ablation(_folder: Path | None) -> None:
    forms = {"neither": (0, 0), "sum only": (0, 1), "sort only": (1, 0), "both": (1, 1)}
    footprints = {name: Footprint(64, *map(bool, form)) for name, form in forms.items()}
    row("ablation 0.4", Variants.of(uniform(PATTERNS, 64), 0.4, 0.4, 0.4), 2000, footprints)


def digits(folder: Path | None) -> None:
    for level in (0.6, 0.7) if folder else ():
        row(f"MNIST {level}", Variants.of(mnist(folder)[0][:PATTERNS], level, level, level), 500)


def large(_folder: Path | None) -> None:
    variants = Variants.of(uniform(100_000, 64), 0.4, 0.4, 0.4)
    for similarity in LEARNED:
        began = time.perf_counter()
        memory = Hopfield(variants.patterns, similarity).fit(*variants.draw(PAIRS))
        fitted = time.perf_counter()
        memory.retrieve(variants.draw(100)[0])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(
            f"100,000 patterns, {similarity}: fit {fitted - began:.1f} s, "
            f"100 queries {time.perf_counter() - fitted:.1f} s, peak {peak} MB"
        )


def main() -> None:
    tables = {table.__name__: table for table in (large, mixed, single, ablation, digits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, help="the folder of MNIST's t10k files")
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    given = parser.parse_args()
    for name in given.tables:
        torch.manual_seed(0)
        tables[name](given.mnist)


if __name__ == "__main__":
    main()
