"""Laying out instruction, history, evidence and question, within the model's window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from hfystore.errors import WindowError
from hfystore.model.prompt import Content, Part, Prompt, Turn, length
from hfystore.retrieval.encoder import Encoder
from hfystore.retrieval.evidence import Sentence, group_by_passage

SYSTEM = "You are a helpful assistant."
INSTRUCTION = "Based on the text above, answer this question:"


@dataclass(frozen=True)
class Composer:
    """Builds the prompts for one question."""

    encoder: Encoder
    question: str
    system: str | None = None
    history: Sequence[tuple[str, str]] = ()
    always_instruct: bool = False  # also where no text stands above, to compare like with like

    def with_context(self, context: Content) -> Prompt:
        above: list[str | Part] = [*context, "\n\n"] if context else []
        system = SYSTEM if self.system is None else self.system
        return self._render([*above, f"{INSTRUCTION} {self.question}"], system)

    def bare(self) -> Prompt:
        """The question alone."""
        if self.always_instruct:
            return self.with_context([])
        return self._render([self.question], self.system)

    def with_evidence(self, evidence: Sequence[Sentence], as_text: bool) -> Prompt:
        context: list[str | Part] = []
        for excerpt in group_by_passage(evidence):
            row, positions = excerpt.row, excerpt.positions()
            if as_text:
                part = Part(row["tokens"][positions].tolist())
            else:
                part = Part(states=self.encoder.states(row, positions))
            context += ["\n\n", part] if context else [part]
        return self.with_context(context) if context else self.bare()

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
        return self._limit(new_tokens) - length(replace(self, history=()).with_context([Part()]))

    def fitted(
        self, build: Callable[["Composer", int], Prompt], pieces: int, new_tokens: int
    ) -> tuple[Prompt, int]:
        """A prompt that leaves room to answer, and how many `pieces` of evidence it holds.

        The strongest piece comes before the history, and the newest history before other pieces.
        """
        window, limit = self.encoder.model.window, self._limit(new_tokens)
        if length(prompt := build(self, pieces)) <= limit:
            return prompt, pieces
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
        return build(composer, pieces), pieces

    def _limit(self, new_tokens: int) -> int:
        window = self.encoder.model.window
        return window - min(new_tokens, window // 2)

    def _render(self, asked: Content, system: str | None) -> Prompt:
        turns: list[Turn] = [("system", [system])] if system else []
        turns += [(role, [text]) for role, text in self.history]
        return self.encoder.model.template.render([*turns, ("user", asked)])
