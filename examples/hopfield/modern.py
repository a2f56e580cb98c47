"""Modern Hopfield networks in pictures: one-step recall, capacity, and half-hidden digits.

    python examples/hopfield/modern.py [--mnist FOLDER] [--out FOLDER]

Needs matplotlib: pip install ".[plots]"
"""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure
from patterns import mnist, signs
from torch import Tensor

from hfystore.hopfield import Hopfield

BITS = 64


def flipped(patterns: Tensor, share: float) -> Tensor:
    places = torch.rand_like(patterns).argsort(-1) < int(share * patterns.shape[-1])
    return patterns.where(~places, -patterns)


def pictures(axes, rows: dict[str, Tensor], side: int) -> None:
    grid = torch.stack(list(rows.values())).unflatten(2, (side, side))
    grid = torch.nn.functional.pad(grid, (1, 1, 1, 1), value=-1).transpose(1, 2)
    axes.imshow(grid.flatten(2).flatten(0, 1), cmap="gray_r", vmin=-1, vmax=1)
    axes.set_yticks([(n + 0.5) * (side + 2) for n in range(len(rows))], list(rows))
    axes.set_xticks([])


def one_step(axes) -> None:
    """Five patterns, and 40% of the bits flipped. The picture shows the first of 1,000 draws."""
    patterns = signs(1000, 5, BITS)
    cues = flipped(patterns, 0.4)
    recalled = Hopfield(patterns, beta=0.5).retrieve(cues)
    whole = (recalled.sign() == patterns).all(-1).float().mean()
    print(f"One step restores all {BITS} bits for {whole:.0%} of the cues")
    pictures(axes, {"stored": patterns[0], "cue": cues[0], "one step": recalled[0]}, 8)
    axes.set_title("Five patterns, 40% of the bits flipped")


def classical(patterns: Tensor, states: Tensor) -> Tensor:
    """The 1982 network: no separation, no self-connections, and a sign after the read-out."""
    memory = Hopfield(patterns, separation=lambda scores: scores)
    for _ in range(10):
        states = (memory.retrieve(states) - patterns.shape[-2] * states + 0.5).sign()
    return states


def capacity(axes) -> None:
    counts, curves = [2, 4, 6, 9, 12, 16, 24, 32, 64, 256, 1024, 4096, 16384], {}
    for count in counts:
        patterns = signs(max(2, 400 // count), count, BITS)
        wanted = patterns[:, :200]
        cues = flipped(wanted, 0.1)
        found = {
            "classical": classical(patterns, cues),
            "softmax, one step": Hopfield(patterns, beta=0.5).retrieve(cues).sign(),
        }
        for name, states in found.items():
            right = (states == wanted).float().mean(-1) > 0.96
            curves.setdefault(name, []).append(round(right.float().mean().item(), 2))
    print("Patterns", counts)
    for name, curve in curves.items():
        print(name, curve)
        axes.semilogx(counts, curve, marker="o", label=name)
    axes.axvline(0.14 * BITS, color="gray", linestyle=":", label="0.14 patterns a neuron")
    axes.set(xlabel="patterns of 64 bits", ylabel="recalled", title="Capacity, 10% flipped")
    axes.legend()


def half_hidden(folder: Path) -> Figure:
    """Five updates over 10,000 digits; a cosine above 0.9 counts as recalled."""
    images = mnist(folder)[0]
    wanted = images[:200]
    cues = wanted.masked_fill(torch.arange(784) >= 392, 0.0)
    rows = {"stored": wanted[:14], "cue": cues[:14]}
    for beta in (0.01, 0.1):
        for name, alpha in {"softmax": 1, "entmax 1.5": 1.5, "sparsemax": 2}.items():
            found = Hopfield(images, alpha=alpha, beta=beta).retrieve(cues, steps=5)
            share = (torch.cosine_similarity(found, wanted) > 0.9).float().mean()
            print(label := f"{name}, beta {beta}: {share:.0%}")
            rows[label] = found[:14]
    figure = Figure((8, 3.8), layout="constrained")
    pictures(figure.subplots(), rows, 28)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, help="the folder of MNIST's t10k files")
    parser.add_argument("--out", type=Path, default=Path())
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    figure = Figure((9, 3), layout="constrained")
    left, right = figure.subplots(1, 2)
    one_step(left)
    capacity(right)
    figure.savefig(given.out / "capacity.png", dpi=90)
    if given.mnist:
        half_hidden(given.mnist).savefig(given.out / "digits.png", dpi=90)


if __name__ == "__main__":
    main()
