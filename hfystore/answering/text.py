"""Generated tokens as the text of an answer."""

import re
from collections.abc import Sequence

from tokenizers.decoders import DecodeStream

from hfystore.answering.grounding import Facts, says_it_is_absent
from hfystore.documents.sentences import sentence_spans
from hfystore.model.language_model import LanguageModel
from hfystore.model.sampling import StopStrings

_WORDS = re.compile(r"\s*\S+")
_OPENS_MORE = re.compile(r"(?:[:：]|(?:^|\n)\W*\d{1,2}[.)])\W*$")  # a lead-in, or an item's number


class AnswerText:
    """One answer as it grows: whole characters only, and nothing from a stop string on.

    Given the `facts` of its evidence, it shows a sentence only once that is whole, and ends
    before one that brings a name or number of its own.
    """

    def __init__(
        self,
        model: LanguageModel,
        stops: Sequence[str],
        facts: Facts | None = None,
        is_begun: bool = False,
    ) -> None:
        self.ids: list[int] = []
        self.shown = ""
        self.is_cut = False  # it did not come to the model's own end, nor to a stop string
        self.is_refused = False  # its first sentence was not to be shown
        self._tokenizer, self._facts = model.vocabulary.plain, facts
        self._decoder = DecodeStream(skip_special_tokens=True)
        self._stops = StopStrings([*stops, *model.template.stops])
        self._held = self._last = ""
        self._needs_capital = is_begun

    @property
    def is_over(self) -> bool:
        return self._stops.stopped or self.is_cut or self.is_refused

    @property
    def written(self) -> str:
        return self.shown + self._held

    def add(self, token: int) -> list[str]:
        """The pieces of text that this token makes safe to show."""
        self.ids.append(token)
        self._last = self._decoder.step(self._tokenizer, token) or ""
        self._held += self._stops.feed(self._last)
        if self._needs_capital and self._held:
            self._held, self._needs_capital = self._held[0].upper() + self._held[1:], False
        return self._release(len(self._held) if self._facts is None else self._whole_sentences())

    def finish(self, ran_out: bool) -> list[str]:
        """The last pieces."""
        if self.is_cut or self.is_refused:
            return []
        self._held += self._stops.flush()
        self.is_cut = ran_out and not self._stops.stopped
        return self._release(len(self._held))

    def ends_sentence(self) -> bool:
        return self._last.endswith((".", "!", "?", "。", "！", "？", "\n"))

    def _whole_sentences(self) -> int:
        """How many of the held characters can be judged."""
        for start, _ in reversed(sentence_spans(self._held)[1:]):
            done = self._held[:start].rstrip()
            if not (_OPENS_MORE.search(done) or done.count("```") % 2):
                return len(done)
        return 0

    def _release(self, count: int) -> list[str]:
        text, self._held = self._held[:count], self._held[count:]
        if not text or self._facts is None:
            self.shown += text
            return [text] if text else []
        if self._facts.lacking(text, self.is_cut) or (not self.shown and says_it_is_absent(text)):
            self.is_refused, self.is_cut = not self.shown, bool(self.shown)
            return []
        self.shown += text
        return _WORDS.findall(text)
