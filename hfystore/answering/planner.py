"""From a question to the prompt that its answer is generated from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from hfystore.answering.answer_types import lacks_asked_type
from hfystore.answering.composer import Composer
from hfystore.answering.options import AskOptions
from hfystore.documents.language import language_of
from hfystore.model.prompt import Prompt
from hfystore.records import Hit
from hfystore.retrieval.evidence import Excerpt, choose_evidence
from hfystore.retrieval.follow_up import standing_alone
from hfystore.retrieval.recollection import Recollection
from hfystore.retrieval.retriever import Retriever
from hfystore.retrieval.verdict import is_worth_reading
from hfystore.retrieval.wording import is_small_talk
from hfystore.settings import Preset

_REMEMBERED_TURNS = 4  # of the history, these help to retrieve
_REMEMBERED_CHARACTERS = 1000
_CLOSEST = 3  # passages


@dataclass(frozen=True)
class Plan:
    """Without a prompt, the question is declined unread."""

    question: str
    prompt: Prompt | None
    evidence: Sequence[Excerpt] = ()
    sources: Sequence[Hit] = ()  # all that is injected
    closest: Sequence[Hit] = ()
    match: float = 0.0  # the log odds that the best passages are on the question's subject
    is_begun: bool = False  # the prompt ends inside the answer's first sentence


class Planner:
    def __init__(self, retriever: Retriever, preset: Preset, options: AskOptions) -> None:
        self._retriever, self._options, self.encoder = retriever, options, retriever.encoder
        self.model, self._adapter = self.encoder.model, None
        self._inject = options.inject or preset.inject
        if options.adapter is not None:
            from hfystore.answering.adapter import load_adapter

            self._adapter = load_adapter(self.encoder, options.adapter)
            self._inject, self.model = "aligned", self._adapter.model
        self._steps = preset.steps.overridden(options.alpha, options.beta, options.steps, options.k)
        self.system, self.history = options.conversation()
        self.declines = options.abstain and not self.encoder.is_bare
        # The reading was fitted on passages, and needs its layer among the upper ones.
        self.reading = self.encoder.weights.reading if self._inject != "aligned" else None
        if self.reading and self.reading.layer <= self.model.identity.layer:
            self.reading = None

    def plan(self, question: str, so_far: str = "") -> Plan:
        """Retrieve for a question, and for the answer `so_far` if there is one."""
        options, room = self._options, self._options.max_new_tokens
        composer = Composer(self.encoder, question, self.system, self.history)
        if self._inject == "none" or (is_small_talk(question) and not self.encoder.is_bare):
            return Plan(question, composer.fitted(lambda fit, _: fit.bare(), 0, room)[0].bare())

        question = self._retriever.respelled(question, options.where)
        composer = replace(composer, question=question)
        said = [so_far, *(text for _, text in reversed(self.history[-_REMEMBERED_TURNS:]))]
        context = [text[-_REMEMBERED_CHARACTERS:] for text in said if text.strip()]
        asked = question if self.encoder.is_bare else standing_alone(question, self.history)
        found = self._retriever.recollect(asked, context, self._steps, options.where, options.hops)
        match = found[0].match
        plan = Plan(question, None, closest=found[0].hits()[:_CLOSEST], match=match)
        is_weak = not is_worth_reading(self.encoder.weights, match, self.reading)
        if self.declines and is_weak and not so_far:
            return plan
        if self._inject == "aligned" and found[0].rows:
            return self._with_aligned(plan, composer, found)
        with_evidence = self._with_evidence(plan, composer, found)
        held = "\n".join(self.encoder.titled(excerpt.row) for excerpt in with_evidence.evidence)
        # The reading cannot be judged in mid-sentence, so there the match alone decides.
        is_weak = with_evidence.is_begun and not is_worth_reading(self.encoder.weights, match, None)
        if self.declines and not so_far and (is_weak or lacks_asked_type(question, held)):
            return plan
        return with_evidence

    def _with_aligned(self, plan: Plan, composer: Composer, found: list[Recollection]) -> Plan:
        read = self._adapter.read if self._adapter else Recollection.read
        states, sources = zip(*(read(one) for one in found if one.rows), strict=True)
        state, room = torch.cat(states), self._options.max_new_tokens
        composer, _ = composer.fitted(lambda fit, _: fit.with_aligned(state), 1, room)
        prompt = composer.with_aligned(state)
        return replace(plan, prompt=prompt, sources=[hit for hits in sources for hit in hits])

    def _with_evidence(self, plan: Plan, composer: Composer, found: list[Recollection]) -> Plan:
        options, room = self._options, self._options.max_new_tokens
        budget, as_text = options.evidence_tokens * (2 + options.hops) // 2, self._inject == "text"
        evidence = choose_evidence(found, budget, composer.spare(room))
        written_in = language_of(evidence[0].row["text"]) if evidence else "en"
        composer = replace(composer, is_english=language_of(plan.question, written_in) == "en")
        composer, kept = composer.fitted(  # as text it is as long, and needs no states
            lambda fit, count: fit.with_evidence(evidence[:count], True), len(evidence), room
        )
        evidence = evidence[:kept]
        prompt = composer.with_evidence(evidence, as_text)
        sources = [hit for excerpt in evidence for hit in excerpt.hits()]
        return replace(
            plan,
            prompt=prompt,
            evidence=evidence,
            sources=sources,
            is_begun=bool(composer.opening(evidence)),
        )
