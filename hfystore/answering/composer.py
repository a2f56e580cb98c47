"""Laying out instruction, history, evidence and question, within the model's window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from hfystore.errors import WindowError
from hfystore.model.prompt import Content, Part, Prompt, Turn, length
from hfystore.retrieval.encoder import Encoder
from hfystore.retrieval.evidence import Excerpt
from hfystore.retrieval.revisions import tells_of_a_change

SYSTEM = "You are a helpful assistant."
INSTRUCTION = "Based on the text above, answer this question:"
EARLIER, LATEST = "Earlier ({}):", "Now ({}):"
CHANGED = "That has changed. Now,"


@dataclass(frozen=True)
class Composer:
    """Builds the prompts for one question."""

    encoder: Encoder
    question: str
    system: str | None = None
    history: Sequence[tuple[str, str]] = ()
    always_instruct: bool = False  # also where no text stands above, to compare like with like
    is_english: bool = True  # to another language, an English instruction gets English answers

    def with_context(self, context: Content) -> Prompt:
        above: list[str | Part] = [*context, "\n\n"] if context else []
        system = SYSTEM if self.system is None else self.system
        asked = f"{INSTRUCTION} {self.question}" if self.is_english else self.question
        return self._render([*above, asked], system)

    def with_passages(self, passages: Sequence[str | Part]) -> Prompt:
        return self.with_context([piece for one in passages for piece in ("\n\n", one)][1:])

    def bare(self) -> Prompt:
        """The question alone."""
        if self.always_instruct:
            return self.with_context([])
        return self._render([self.question], self.system)

    def with_evidence(self, evidence: Sequence[Excerpt], as_text: bool) -> Prompt:
        """The best goes last, where a small model looks most. Of dated notes, the latest."""

        def part(excerpt: Excerpt) -> Part:
            if as_text:
                return Part(excerpt.row["tokens"][excerpt.positions()].tolist())
            return Part(states=self.encoder.states(excerpt.row, excerpt.positions()))

        dated = _by_time(evidence)
        pieces, opening = list[str | Part](), self.opening(evidence)
        for excerpt in (one for one in reversed(evidence) if not one.is_dated):
            pieces += ["\n\n", part(excerpt)]
        for excerpt in dated:
            label = (LATEST if excerpt is dated[-1] else EARLIER) if opening else "{}:"
            pieces += ["\n\n", label.format(excerpt.day), part(excerpt)]
        prompt = self.with_context(pieces[1:]) if pieces else self.bare()
        return [*prompt, Part(self.encoder.model.vocabulary.ids(opening))] if opening else prompt

    def opening(self, evidence: Sequence[Excerpt]) -> str:
        """Words put in the model's mouth. Alone, it repeats the note that matches best."""
        dated = _by_time(evidence)
        is_revised = len(dated) > 1 and tells_of_a_change(dated[-1].row["text"])
        return CHANGED if is_revised and self.is_english else ""

    def with_aligned(self, state: Tensor) -> Prompt:
        """The article's placeholders pass through the lower layers; ours are a gap."""
        return self.with_memory(
            Part(self.placeholders(len(state)) if self.encoder.is_bare else (), state)
        )

    def with_memory(self, memory: Part) -> Prompt:
        """The article puts its memory before the whole chat template."""
        return [memory, *self.bare()] if self.encoder.is_bare else self.with_context([memory])

    def placeholders(self, count: int) -> list[int]:
        return self.encoder.model.vocabulary.ids(".")[-1:] * count

    def spare(self, new_tokens: int) -> int:
        """The tokens of evidence that fit beside the question and its answer, without history."""
        return self._limit(new_tokens) - length(replace(self, history=()).with_passages([Part()]))

    def fitted(
        self, build: Callable[["Composer", int], Prompt], pieces: int, new_tokens: int
    ) -> tuple["Composer", int]:
        """With as much history, and as many `pieces` of evidence, as leave room to answer.

        The strongest piece comes before the history, and the newest history before other pieces.
        """
        window, limit = self.encoder.model.window, self._limit(new_tokens)
        if length(build(self, pieces)) <= limit:
            return self, pieces
        fewest = min(pieces, 1)
        starts = [n for n, (role, _) in enumerate(self.history) if role == "user"]
        composer = replace(self, history=())
        if (needed := length(build(composer, fewest))) >= window:
            raise WindowError(
                f"the question{' and its best evidence' * fewest} would take {needed:,} tokens, "
                f"and the model's window holds {window:,}"
            )
        for start in reversed(starts):
            longer = replace(self, history=self.history[start:])
            if length(build(longer, fewest)) > limit:
                break
            composer = longer
        while pieces > fewest and length(build(composer, pieces)) > limit:
            pieces -= 1
        return composer, pieces

    def _limit(self, new_tokens: int) -> int:
        window = self.encoder.model.window
        return window - min(new_tokens, window // 2)

    def _render(self, asked: Content, system: str | None) -> Prompt:
        turns: list[Turn] = [("system", [system])] if system else []
        turns += [(role, [text]) for role, text in self.history]
        return self.encoder.model.template.render([*turns, ("user", asked)])


def _by_time(evidence: Sequence[Excerpt]) -> list[Excerpt]:
    """The dated notes, the latest last."""
    return sorted((one for one in evidence if one.is_dated), key=lambda one: one.row["updated"])
