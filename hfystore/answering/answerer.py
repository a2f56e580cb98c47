"""From plans to answers: reading the evidence, the verdict on it, decoding and citing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from hfystore.answering.citations import cite
from hfystore.answering.grounding import Facts
from hfystore.answering.options import AskOptions
from hfystore.answering.planner import Plan, Planner
from hfystore.answering.text import AnswerText
from hfystore.model.generator import Generation
from hfystore.model.prompt import Part, length
from hfystore.records import Answer, Hit
from hfystore.retrieval.verdict import log_odds, reading_signals
from hfystore.settings import ABSTENTION

_BATCH_PROMPTS, _BATCH_TOKENS = 32, 8192


class Draft:
    """One answer in the making. Each later retrieval adds a plan."""

    def __init__(self, planner: Planner, options: AskOptions, plan: Plan) -> None:
        self._planner, self.plans = planner, list[Plan]()
        self._facts = Facts(planner.model.vocabulary)
        self._is_checked = bool(plan.sources) and not planner.encoder.is_bare
        held_to = self._facts if self._is_checked and planner.declines else None
        self.text = AnswerText(planner.model, options.stops, held_to, plan.is_begun)
        self.text.is_refused = plan.prompt is None
        # The user's own names do not count: a small model confirms whatever it is asked.
        said = (text for role, text in planner.history if role == "assistant")
        self._facts.add("\n".join([planner.system or "", *said]))
        self.follow(plan)

    def follow(self, plan: Plan) -> None:
        self.plans.append(plan)
        for hit in plan.sources:
            self._facts.add("\n".join(filter(None, (hit.title, hit.heading, hit.text))))
        for excerpt in plan.evidence:
            self._facts.add(self._planner.encoder.lead_of(excerpt.row))
            self._facts.add(excerpt.day if excerpt.is_dated else "")

    @property
    def sources(self) -> list[Hit]:
        return _unique([hit for plan in self.plans for hit in plan.sources])

    def answer(self) -> Answer:
        first, text = self.plans[0], self.text
        read, closest = length(first.prompt or ()), list(first.closest)
        if text.is_refused:
            return Answer(ABSTENTION, [], True, read, len(text.ids), closest=closest)
        answer = Answer(text.shown, [], False, read, len(text.ids), text.is_cut)
        if self._is_checked and self._facts.lacking(text.shown, text.is_cut):
            return replace(answer, closest=closest)  # with `abstain` off it is shown, but not cited
        evidence = [excerpt for plan in self.plans for excerpt in plan.evidence]
        cited = cite(text.shown, first.question, evidence) if evidence else self.sources
        return replace(answer, citations=_unique(cited))


class Answerer:
    def __init__(self, planner: Planner, options: AskOptions) -> None:
        self._planner, self._options, self._model = planner, options, planner.model

    def draft(self, question: str) -> Draft:
        return Draft(self._planner, self._options, self._planner.plan(question))

    def stream(self, question: str) -> "AnswerStream":
        return AnswerStream(draft := self.draft(question), self._write(draft))

    def answer_all(self, questions: Sequence[str]) -> list[Answer]:
        """Decodes in batches, which is several times faster than one at a time."""
        if self._options.retrieve_every:
            return [self.stream(question).finish() for question in questions]
        # A plan holds its evidence's states, so only so many are made at a time.
        groups = (questions[at : at + 256] for at in range(0, len(questions), 256))
        return [one for group in groups for one in self.complete(list(map(self.draft, group)))]

    def complete(self, drafts: Sequence[Draft]) -> list[Answer]:
        for batch in self._batches([draft for draft in drafts if not draft.text.is_over]):
            room = self._room(batch[0])
            steps = self._start(batch, room)
            for tokens in steps:
                for n, (draft, token) in enumerate(zip(batch, tokens, strict=True)):
                    if token is not None:
                        draft.text.add(token)
                        if draft.text.is_over:
                            steps.end(n)
            for draft in batch:
                draft.text.finish(ran_out=len(draft.text.ids) == room)
        return [draft.answer() for draft in drafts]

    def _write(self, draft: Draft) -> Iterator[str]:
        text, first = draft.text, draft.plans[0]
        again = self._options.retrieve_every if first.sources else None
        while not text.is_over:
            room, count = self._room(draft), 0
            for count, (token,) in enumerate(self._start([draft], room) if room else (), 1):
                assert token is not None
                yield from text.add(token)
                if text.is_over or (again and again <= count < room and text.ends_sentence()):
                    break
            else:
                yield from text.finish(ran_out=count == room)
                break
            if text.is_over:
                yield from text.finish(ran_out=False)
            else:
                draft.follow(self._planner.plan(first.question, text.written))
        if text.is_refused:
            yield ABSTENTION

    def _start(self, drafts: Sequence[Draft], room: int) -> Generation:
        """Read the prompts, and end at once the answers whose evidence does not answer."""
        plans, written = [draft.plans[-1] for draft in drafts], drafts[0].text.ids
        prompts = [[*(plan.prompt or ()), Part(list(written))] for plan in plans]
        options, planner = self._options, self._planner
        if options.seed is not None:
            options = replace(options, seed=(int(options.seed) + len(written)) % 2**63)
        reading = planner.reading if planner.declines and not written else None
        watch = reading.layer if reading else None
        steps = self._model.generate(prompts, room, options, written, watch)
        if reading and steps.watched is not None:
            for n, (draft, plan, state) in enumerate(
                zip(drafts, plans, steps.watched, strict=True)
            ):
                odds = log_odds(reading, reading_signals(state, plan.match))
                if plan.evidence and not plan.is_begun and odds < reading.bar:
                    draft.text.is_refused = True
                    steps.end(n)
        return steps

    def _room(self, draft: Draft) -> int:
        """How many more tokens its answer may take."""
        in_window = self._model.window - length(draft.plans[-1].prompt or ())
        return max(0, min(self._options.max_new_tokens, in_window) - len(draft.text.ids))

    def _batches(self, drafts: list[Draft]) -> Iterator[list[Draft]]:
        """Of about equal length. One that the window cuts short goes alone, not to cut others."""
        waiting = sorted(drafts, key=lambda one: -length(one.plans[0].prompt or ()))
        while waiting:
            size = min(_BATCH_PROMPTS, _BATCH_TOKENS // length(waiting[0].plans[0].prompt or ()))
            size = max(1, size) if self._room(waiting[0]) == self._options.max_new_tokens else 1
            yield waiting[:size]
            waiting = waiting[size:]


class AnswerStream:
    """An answer's text in pieces. `answer` is None until the last piece has been taken."""

    def __init__(self, draft: Draft, pieces: Iterator[str]) -> None:
        self.answer: Answer | None = None
        self._draft, self._pieces, self._ahead = draft, pieces, list[str]()

    @property
    def citations(self) -> list[Hit]:
        """What has been injected so far, unless it is declined; at the end, the answer's own."""
        if self.answer:
            return self.answer.citations
        if not (self._draft.text.ids or self._ahead):  # the verdict comes with the first piece
            self._ahead = [piece] if (piece := next(self._pieces, None)) else []
        return [] if self._draft.text.is_refused else self._draft.sources

    def __iter__(self) -> "AnswerStream":
        return self

    def __next__(self) -> str:
        if (piece := self._ahead.pop() if self._ahead else next(self._pieces, None)) is None:
            self.answer = self.answer or self._draft.answer()
            raise StopIteration
        return piece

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
