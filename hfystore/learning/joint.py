"""Joint training: the answer's loss reaches the aligner through injection and both entmax steps."""

import os
import random
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from hfystore.answering.adapter import MEMORIES, Adapter, Found
from hfystore.answering.composer import Composer
from hfystore.edition import Edition
from hfystore.errors import InputError, check_count
from hfystore.hopfield.descent import descend
from hfystore.model.prompt import Prompt
from hfystore.retrieval.ranking import Searcher
from hfystore.store.arrow import Row
from hfystore.store.disk import writing_file
from hfystore.values import check_query

BATCH = 8
_WARM_STEPS = 8  # for each joint one; they cost a tenth as much


@dataclass(frozen=True)
class Example:
    question: str
    answer: list[int]  # token ids, the last of which ends the turn
    found: Found
    starts: list[int]  # the places in the found passages where the answer stands


def train(edition: Edition, pairs: Any, file: str | os.PathLike[str], steps: int) -> None:
    check_count("steps", steps, 1)
    if (
        not isinstance(file, str | os.PathLike)
        or Path(file).is_dir()
        or not os.access(Path(file).parent, os.W_OK)
    ):
        raise InputError(f"the adapter needs the path of a file that can be written, not {file!r}")
    with torch.random.fork_rng():
        torch.manual_seed(0)
        adapter = Adapter(edition.encoder, for_training=True)
        warm_up(adapter, examples := gather(edition, pairs), steps)
        fit(adapter, examples, lambda example: aligned_prompt(edition, adapter, example), steps)
    with writing_file(Path(file)) as opened:
        opened.write(adapter.to_bytes())


def gather(edition: Edition, pairs: Sequence[Any]) -> list[Example]:
    """Search for each (question, answer) pair."""
    if not pairs or not all(isinstance(one, list | tuple) and len(one) == 2 for one in pairs):
        raise InputError("training needs one or more (question, answer) pairs")
    encoder, columns = edition.encoder, ["keys", "text", "spans", *edition.encoder.state_columns]
    texts = [(check_query(question), check_query(answer)) for question, answer in pairs]

    def search(searcher: Searcher) -> Iterator[Example]:
        if not len(snapshot := searcher.view.snapshot):
            raise InputError("the bank is empty")
        cells: dict[int, Row] = {}
        for question, (_, answer) in zip(
            encoder.questions([q for q, _ in texts]), texts, strict=True
        ):
            scorer = searcher.scorer(query := searcher.query(question))
            numbers, scores = searcher.rank(scorer, MEMORIES).first(MEMORIES)
            new = numbers[[number not in cells for number in numbers.tolist()]]
            cells |= zip(new.tolist(), snapshot.take(new, columns), strict=True)
            rows, probe = [cells[number] for number in numbers], scorer.probe
            is_whole = len(query.tokens) == len(question.states)
            states = question.states if is_whole else encoder.model.encode([query.tokens])[0]
            found = Found(probe.units, states, probe.weights, rows, scores.tolist())
            ids = [*encoder.model.vocabulary.ids(answer), encoder.model.end_of_turn]
            yield Example(question.text, ids, found, list(_places(answer, rows)))

    return edition.retriever.read(lambda searcher: list(search(searcher)))


def warm_up(adapter: Adapter, examples: Sequence[Example], steps: int) -> None:
    """The aligner alone first learns where answers start: entmax gives no gradient to zeros."""
    if not (marked := [example for example in examples if example.starts]):
        raise InputError(
            "no answer stands, as it is spelled, in the passages that its question finds"
        )
    turns = _shuffled(marked)

    def loss(example: Example) -> Tensor:
        logits = adapter.aligner.starts(adapter.shortlist(example.found))
        return logits.logsumexp(0) - logits[example.starts].logsumexp(0)

    def mean() -> Tensor:
        return torch.stack(list(map(loss, islice(turns, BATCH)))).mean()

    descend(adapter.aligner.parameters(), mean, _WARM_STEPS * steps, 4e-3)


def aligned_prompt(edition: Edition, adapter: Adapter, example: Example) -> Prompt:
    return Composer(edition.encoder, example.question).with_aligned(adapter.align(example.found)[0])


def fit(
    adapter: Adapter, examples: Sequence[Example], prompt: Callable[[Example], Prompt], steps: int
) -> None:
    turns, aligner = _shuffled(examples), dict(adapter.aligner.named_parameters())

    def loss() -> Tensor:
        batch = list(islice(turns, BATCH))
        return adapter.model.losses(list(map(prompt, batch)), [one.answer for one in batch]).mean()

    groups = [
        {"params": list(adapter.lora.values())},
        {"params": [aligner.pop("mix")], "lr": 5e-3},
        {"params": list(aligner.values()), "lr": 2e-4},
    ]
    # On a CPU, the gradient of the fused bfloat16 attention takes several times as long.
    with sdpa_kernel(SDPBackend.MATH) if adapter.model.device.type == "cpu" else nullcontext():
        descend(groups, loss, steps, 1e-3)
    adapter.aligner.eval()


def _shuffled(examples: Sequence[Example]) -> Iterator[Example]:
    chance = random.Random(0)
    while True:
        yield from chance.sample(examples, len(examples))


def _places(answer: str, rows: Sequence[Row]) -> Iterator[int]:
    first = 0
    for row in rows:
        for match in re.finditer(re.escape(answer), row["text"]):
            yield first + int(np.searchsorted(row["spans"][:, 1], match.start(), "right"))
        first += len(row["spans"])
