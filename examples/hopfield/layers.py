"""A memory as a layer: a classifier that looks up learned prototypes, and pooling for bags.

python examples/hopfield/layers.py MNIST_FOLDER [--steps N]
"""

import argparse
from pathlib import Path

import torch
from patterns import mnist
from torch import Tensor, nn

from hfystore.hopfield import Footprint, Hopfield, Likelihood

WIDTH, BAG = 32, 20
SIMILARITIES = {
    "dot": lambda: "dot",
    "footprint": lambda: Footprint(WIDTH),
    "adaptive": lambda: Likelihood(WIDTH),
}


def features() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, WIDTH), nn.Tanh())


def classifier(similarity) -> nn.Module:
    """Each of 64 prototypes has a key, and logits as its value."""
    keys, logits = nn.Parameter(torch.randn(64, WIDTH) / 2), nn.Parameter(torch.randn(64, 10))
    return nn.Sequential(features(), Hopfield(keys, similarity, beta=0.25, values=logits))


class Pooling(nn.Module):
    """A bag's images are the memory, and a learned query asks it."""

    def __init__(self, similarity) -> None:
        super().__init__()
        self.features, self.similarity, self.verdict = features(), similarity, nn.Linear(WIDTH, 2)
        self.query = nn.Parameter(torch.randn(WIDTH) / 2)

    def forward(self, bags: Tensor) -> Tensor:
        """[bags, images, 784] -> logits [bags, 2]."""
        return self.verdict(Hopfield(self.features(bags), self.similarity, beta=0.25)(self.query))


def singles(images: Tensor, digits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    chosen = torch.randperm(len(images))[:count]
    return images[chosen], digits[chosen]


def bags(images: Tensor, digits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Half of the bags hide one zero."""
    zeros, others = images[digits == 0], images[digits != 0]
    drawn, has_zero = others[torch.randint(len(others), (count, BAG))], torch.arange(count) % 2
    drawn[1::2, 0] = zeros[torch.randint(len(zeros), (count // 2,))]
    return drawn, has_zero


def accuracy(model: nn.Module, draw, images: Tensor, digits: Tensor, steps: int) -> float:
    """Trained on 8,000 images, and tested on the other 2,000."""
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        inputs, labels = draw(images[:8000], digits[:8000], 64)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        schedule.step()
    inputs, labels = draw(images[8000:], digits[8000:], 2000)
    with torch.no_grad():
        return (model(inputs).argmax(1) == labels).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path, help="the folder of MNIST's t10k files")
    parser.add_argument("--steps", type=int, default=800)
    given = parser.parse_args()
    images, digits = mnist(given.mnist)
    for task, (make, draw) in {"digits": (classifier, singles), "bags": (Pooling, bags)}.items():
        for name, similarity in SIMILARITIES.items():
            torch.manual_seed(0)
            right = accuracy(make(similarity()), draw, (images + 1) / 2, digits, given.steps)
            print(f"{task}, {name}: {right:.3f}", flush=True)


if __name__ == "__main__":
    main()
