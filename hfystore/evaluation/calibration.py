"""Where to split a model: ranking and injection, measured layer by layer."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from hfystore.answering.options import AskOptions
from hfystore.answering.planner import Planner
from hfystore.bank import Bank
from hfystore.errors import InputError, check_count
from hfystore.evaluation import beir
from hfystore.evaluation.facts import made_up_set
from hfystore.evaluation.report import score_rankings
from hfystore.model.checkpoint import Checkpoint
from hfystore.records import Document
from hfystore.retrieval.ranking import Searcher
from hfystore.settings import NO_EMBEDDER

_LAYERS = (1, 2, 3, 4, 6, 8, 12, 16)
_RANKED, _ANSWERED = 60, 16  # questions
_ENOUGH_GAIN, _CLOSE_RANKING = 0.9, 0.02


@dataclass(frozen=True)
class LayerResult:
    layer: int
    ndcg: float  # of the keys alone, without word matches, which are the same at every layer
    loss_states: float  # of the gold answer, with the evidence injected
    loss_text: float  # with the same evidence as text
    loss_none: float

    @property
    def gain(self) -> float:
        """The share of text's benefit that injection brings."""
        return (self.loss_none - self.loss_states) / max(self.loss_none - self.loss_text, 1e-6)


def measure_layers(
    model: str, layers: Sequence[int] = (), data: Path | None = None, device: str | None = None
) -> Iterator[LayerResult]:
    """`data` is a BEIR folder with answers; without it, a small made-up set is used."""
    documents, questions = made_up_set() if data is None else _sample_of(data)
    depth = Checkpoint(model).depth
    layers = [check_count("a layer", layer, 1, depth - 1) for layer in layers]
    for layer in layers or [n for n in _LAYERS if n <= max(1, depth // 2)]:
        with (
            tempfile.TemporaryDirectory() as folder,
            Bank.create(folder, model, layer, device=device, embedder=NO_EMBEDDER) as bank,
        ):
            bank.add(documents)
            answered = beir.sample(questions, _ANSWERED)
            losses = (_loss(bank, answered, inject) for inject in ("states", "text", "none"))
            yield LayerResult(layer, _ndcg_of_keys(bank, questions), *losses)


def recommend(results: Sequence[LayerResult]) -> int:
    """The shallowest, and so the fastest, of the layers that inject and rank about the best."""
    bar = min(_ENOUGH_GAIN, max(result.gain for result in results))
    sound = [result for result in results if result.gain >= bar]
    best = max(result.ndcg for result in sound)
    return min(result.layer for result in sound if result.ndcg >= best - _CLOSE_RANKING)


def _sample_of(data: Path) -> tuple[list[Document], list[beir.Question]]:
    questions = beir.sample([q for q in beir.read_questions(data) if q.answers], _RANKED)
    if not questions:
        raise InputError(f"the questions in {data} have no metadata.answers")
    wanted = {id_ for question in questions for id_ in question.relevant}
    return [document for document in beir.read_corpus(data) if document.id in wanted], questions


def _ndcg_of_keys(bank: Bank, questions: Sequence[beir.Question]) -> float:
    def rank(searcher: Searcher) -> list[list[str]]:
        rankings = []
        for question in bank.encoder.questions([q.text for q in questions]):
            query = searcher.query(question)
            query = replace(
                query, terms=query.terms[:0], term_weights=query.term_weights[:0], fragments=0
            )
            ranking = searcher.one_per_document(searcher.rank(searcher.scorer(query), 10))
            rankings.append(searcher.view.snapshot.values("id", ranking.rows[:10]))
        return rankings

    return score_rankings(bank.edition.retriever.read(rank, exact=True), questions)["ndcg@10"]


def _loss(bank: Bank, questions: Sequence[beir.Question], inject: str) -> float:
    planner = Planner(bank.edition.retriever, bank.preset, AskOptions(inject=inject, abstain=False))
    model = bank.encoder.model
    return fmean(
        model.losses(
            [planner.plan(q.text).prompt or ()], [model.vocabulary.ids(q.answers[0])]
        ).item()
        for q in questions
    )
