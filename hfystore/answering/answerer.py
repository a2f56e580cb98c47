"""Retrieval, injection and decoding, put together."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

import torch

from hfystore.answering.composer import Composer
from hfystore.answering.options import AskOptions
from hfystore.answering.text import AnswerText, complete
from hfystore.model.prompt import Part, Prompt, length
from hfystore.records import Answer, Hit
from hfystore.retrieval.evidence import choose_evidence, group_by_passage
from hfystore.retrieval.recollection import Recollection
from hfystore.retrieval.retriever import Retriever
from hfystore.settings import ABSTENTION, Preset

_REMEMBERED_TURNS = 4  # of the history, these help to retrieve
_REMEMBERED_CHARACTERS = 1000


@dataclass(frozen=True)
class Plan:
    """What an answer is generated from. Without a prompt, it is an abstention."""

    prompt: Prompt | None
    citations: list[Hit]

    def answer(self, text: AnswerText | None) -> Answer:
        if self.prompt is None or text is None:
            return Answer(ABSTENTION, [], abstained=True, prompt_tokens=0)
        truncated = not (text.ended or text.stopped)
        return Answer(
            text.shown, self.citations, False, length(self.prompt), len(text.ids), truncated
        )


class Answerer:
    def __init__(self, retriever: Retriever, preset: Preset, options: AskOptions) -> None:
        self._retriever, self._options = retriever, options
        self._encoder, self._model = retriever.encoder, retriever.encoder.model
        self._inject, self._adapter = options.inject or preset.inject, None
        if options.adapter is not None:
            from hfystore.answering.adapter import load_adapter

            self._adapter = load_adapter(self._encoder, options.adapter)
            self._inject, self._model = "aligned", self._adapter.model
        self._steps = preset.steps.overridden(options.alpha, options.beta, options.steps, options.k)
        self._system, self._history = options.conversation()

    def plan(self, question: str, so_far: str = "") -> Plan:
        """Retrieve for a question, and for the answer `so_far` if there is one."""
        options, room = self._options, self._options.max_new_tokens
        composer = Composer(self._encoder, question, self._system, self._history)
        if self._inject == "none":
            return Plan(composer.fitted(lambda fit, _: fit.bare(), 0, room)[0], [])

        said = [so_far, *(text for _, text in reversed(self._history[-_REMEMBERED_TURNS:]))]
        context = [text[-_REMEMBERED_CHARACTERS:] for text in said if text.strip()]
        judge = options.abstain and not (so_far or self._encoder.is_bare)
        found = self._retriever.recollect(
            question, context, self._steps, options.where, options.hops, judge
        )
        if judge and not found[0].has_evidence:
            return Plan(None, [])

        if self._inject == "aligned" and found[0].rows:
            read = self._adapter.read if self._adapter else Recollection.read
            states, sources = zip(*(read(one) for one in found if one.rows), strict=True)
            state = torch.cat(states)
            prompt, _ = composer.fitted(lambda fit, _: fit.with_aligned(state), 1, room)
            return Plan(prompt, _unique([hit for hits in sources for hit in hits]))

        evidence = choose_evidence(found, options.evidence_tokens * (2 + options.hops) // 2)
        evidence[:1] = [best.cut_to(composer.spare(room)) for best in evidence[:1]]
        as_text = self._inject == "text"
        prompt, kept = composer.fitted(
            lambda fit, count: fit.with_evidence(evidence[:count], as_text), len(evidence), room
        )
        excerpts = group_by_passage(evidence[:kept])
        return Plan(prompt, [hit for excerpt in excerpts for hit in excerpt.citations()])

    def stream(self, question: str) -> "AnswerStream":
        return AnswerStream(self, question)

    def answer_all(self, questions: Sequence[str]) -> list[Answer]:
        """Decodes in batches, which is several times faster than one at a time."""
        if self._options.retrieve_every:
            return [self.stream(question).finish() for question in questions]
        plans = [self.plan(question) for question in questions]
        prompts = [plan.prompt for plan in plans if plan.prompt is not None]
        texts = iter(complete(self._model, prompts, self._options))
        return [plan.answer(None if plan.prompt is None else next(texts)) for plan in plans]

    def write(self, question: str, plans: list[Plan]) -> Generator[str, None, AnswerText | None]:
        """The answer in pieces. Each later retrieval adds its plan to `plans`."""
        options, model = self._options, self._model
        if (prompt := plans[0].prompt) is None:
            yield ABSTENTION
            return None
        text = AnswerText(model, options.stops)
        again = options.retrieve_every if self._inject != "none" else None
        while (
            left := min(options.max_new_tokens - len(text.ids), model.window - length(prompt))
        ) > 0:
            seed = None if options.seed is None else (int(options.seed) + len(text.ids)) % 2**63
            steps = model.generate([prompt], left, replace(options, seed=seed))
            count = 0
            for count, (token,) in enumerate(steps, 1):
                assert token is not None
                if piece := text.add(token):
                    yield piece
                if text.stopped or (again and again <= count < left and text.ends_sentence()):
                    break
            else:
                text.ended = count < left
                break
            if text.stopped:
                break
            plans.append(self.plan(question, text.shown))
            prompt = [*(plans[-1].prompt or ()), Part(list(text.ids))]
        if piece := text.finish():
            yield piece
        return text


class AnswerStream:
    """An answer's text in pieces. `answer` is None until the last piece has been taken."""

    def __init__(self, answerer: Answerer, question: str) -> None:
        self.answer: Answer | None = None
        self._plans = [answerer.plan(question)]
        self._pieces = answerer.write(question, self._plans)

    @property
    def citations(self) -> list[Hit]:
        """What has been injected so far."""
        return _unique([hit for plan in self._plans for hit in plan.citations])

    def __iter__(self) -> "AnswerStream":
        return self

    def __next__(self) -> str:
        try:
            return next(self._pieces)
        except StopIteration as end:
            whole = replace(self._plans[0], citations=self.citations)
            self.answer = self.answer or whole.answer(end.value)
            raise StopIteration from None

    def finish(self) -> Answer:
        """Run to the end."""
        for _ in self:
            pass
        assert self.answer is not None
        return self.answer


def _unique(hits: list[Hit]) -> list[Hit]:
    first: dict[tuple[str, int, int], Hit] = {}
    for hit in hits:
        first.setdefault((hit.id, hit.start, hit.end), hit)
    return list(first.values())
