"""Recall against time for hfystore and its peers, on workloads that `vectors.py` has saved."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from systems import SYSTEMS
from timing import print_machine, print_row

OWN_ENVIRONMENT = ("fast-plaid", "xtr-warp-rs")


def run(system: str, workload: Path, peers_python: str) -> dict:
    python = peers_python if system in OWN_ENVIRONMENT else sys.executable
    command = [python, Path(__file__).with_name("systems.py"), system, workload]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def frontier(points: list[dict]) -> list[dict]:
    """The settings that no faster one matches."""
    kept: list[dict] = []
    for point in sorted(points, key=lambda point: point["ms"]):
        if not kept or point["recall"] > kept[-1]["recall"]:
            kept.append(point)
    return kept


def report(results: dict[str, dict]) -> None:
    ours = frontier(results["hfystore"]["points"])
    for system, result in results.items():
        print_row(system, {"build, processor seconds": result["build"]})
        print_row("  its first pass", result["first"])
        for point in frontier(result["points"]):
            matched = next((own["ms"] for own in ours if own["recall"] >= point["recall"]), None)
            print_row("", point | {"times hfystore's": matched and point["ms"] / matched})


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("workloads", type=Path, nargs="+")
    arguments.add_argument("--peers-python", default=".peers/bin/python")
    arguments.add_argument("--plot", type=Path, default=Path("docs/frontier.png"))
    given = arguments.parse_args()
    print_machine()
    size = 5 * len(given.workloads), 4
    figure, (panels,) = plt.subplots(1, len(given.workloads), figsize=size, squeeze=False)
    for workload, axes in zip(given.workloads, panels, strict=True):
        print(workload.name)
        results = {system: run(system, workload, given.peers_python) for system in SYSTEMS}
        report(results)
        for system, result in results.items():
            points = frontier(result["points"])
            axes.plot(*([p[key] for p in points] for key in ("ms", "recall")), "o-", label=system)
        axes.set(title=workload.name, xscale="log", xlabel="ms a query", ylabel="recall@10")
        axes.grid(alpha=0.3, which="both")
    panels[0].legend()
    figure.savefig(given.plot, dpi=100, bbox_inches="tight")


if __name__ == "__main__":
    main()
