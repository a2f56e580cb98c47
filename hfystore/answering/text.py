"""Generated tokens as the text of an answer."""

from collections.abc import Sequence

from tokenizers.decoders import DecodeStream

from hfystore.answering.options import AskOptions
from hfystore.model.language_model import LanguageModel
from hfystore.model.prompt import Prompt, length
from hfystore.model.sampling import StopStrings

_BATCH_PROMPTS, _BATCH_TOKENS = 32, 8192


class AnswerText:
    """One answer as it grows: whole characters only, and nothing from a stop string on."""

    def __init__(self, model: LanguageModel, stops: Sequence[str]) -> None:
        self.ids: list[int] = []
        self.shown = ""
        self.ended = False  # the model ended its turn
        self._tokenizer = model.vocabulary.plain
        self._decoder = DecodeStream(skip_special_tokens=True)
        self._stops = StopStrings([*stops, *model.template.stops])
        self._last = ""

    @property
    def stopped(self) -> bool:
        return self._stops.stopped

    def add(self, token: int) -> str:
        """The text that this token makes safe to show."""
        self.ids.append(token)
        self._last = self._decoder.step(self._tokenizer, token) or ""
        self.shown += (piece := self._stops.feed(self._last))
        return piece

    def finish(self) -> str:
        self.shown += (piece := self._stops.flush())
        return piece

    def ends_sentence(self) -> bool:
        return self._last.endswith((".", "!", "?", "。", "！", "？", "\n"))


def complete(
    model: LanguageModel, prompts: Sequence[Prompt], options: AskOptions
) -> list[AnswerText]:
    """Each prompt's answer, decoded in batches of about equal length."""
    texts = [AnswerText(model, options.stops) for _ in prompts]
    waiting = sorted(range(len(prompts)), key=lambda n: -length(prompts[n]))
    while waiting:
        longest = length(prompts[waiting[0]])
        room = min(options.max_new_tokens, model.window - longest)
        # A prompt that the window cuts short goes alone, so that it does not cut the others.
        size = (
            min(_BATCH_PROMPTS, _BATCH_TOKENS // longest) if room == options.max_new_tokens else 1
        )
        batch, waiting = waiting[: max(1, size)], waiting[max(1, size) :]
        for tokens in model.generate([prompts[n] for n in batch], room, options):
            live = [(texts[n], t) for n, t in zip(batch, tokens, strict=True) if t is not None]
            for text, token in live:
                text.add(token)
            if all(text.stopped for text, _ in live):
                break
        for n in batch:
            texts[n].ended = len(texts[n].ids) < room
    for text in texts:
        text.finish()
    return texts
