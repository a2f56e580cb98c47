"""Prompts: a conversation in the model's own template, with gaps for injected states."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from jinja2 import TemplateError
from torch import Tensor

from hfystore.errors import InputError, first_line
from hfystore.model.tokens import Vocabulary

_SLOT = re.compile("\ue000(\\d+)\ue001")
_LONGEST_PREFIX = 4
_BASE_TEMPLATE = (
    "{{ bos_token or eos_token or '' }}"
    "{% for m in messages %}"
    "{% if m.role == 'assistant' %}Answer: {% endif %}{{ m.content }}"
    "{{ '\\n' if m.role == 'user' else '\\n\\n' }}"
    "{% endfor %}Answer:"
)


@dataclass(frozen=True)
class Part:
    """A run of positions in a prompt.

    With `ids` alone it is ordinary text. With `states` alone it is a gap: the lower layers skip
    its positions, and the states fill them at the split. With both, the lower layers see the ids
    as placeholders, and the states overwrite them.
    """

    ids: Sequence[int] = ()
    states: Tensor | None = None  # [positions, hidden]

    def __len__(self) -> int:
        return len(self.ids if self.states is None else self.states)


Prompt = Sequence[Part]
Content = Sequence[str | Part]
Turn = tuple[str, Content]  # a role, and what it says


def length(prompt: Prompt) -> int:
    return sum(map(len, prompt))


class Template:
    """The model's chat template, or a plain question-and-answer layout for a base model."""

    def __init__(self, tokenizer: Any, vocabulary: Vocabulary) -> None:
        self._tokenizer = tokenizer
        self._vocabulary = vocabulary
        self._fallback = None if tokenizer.chat_template else _BASE_TEMPLATE
        # A base model has no end-of-turn token: it would go on to invent the next question.
        self.stops: tuple[str, ...] = ("\n\n", "\nQuestion:") if self._fallback else ()
        try:
            self._has_system = "\ue0000\ue001" in self._skeleton(["system", "user"])
        except TemplateError:
            self._has_system = False

    def prefix(self) -> list[int]:
        """The opening tokens. Text is encoded behind them, so none of it is an attention sink."""
        skeleton = self._skeleton(["system", "user"] if self._has_system else ["user"])
        opening = _SLOT.split(skeleton)[0] or "\n"
        pieces = self._vocabulary.split_controls(opening)
        return self._vocabulary.encode_around(pieces)[:_LONGEST_PREFIX]

    def render(self, turns: Sequence[Turn]) -> list[Part]:
        """The prompt that asks for the assistant's next turn."""
        if turns[0][0] == "system" and not self._has_system:
            turns = [(turns[1][0], [*turns[0][1], "\n\n", *turns[1][1]]), *turns[2:]]
        try:
            skeleton = self._skeleton([role for role, _ in turns])
        except TemplateError as error:
            raise InputError(f"the model refuses this history: {first_line(error)}") from error
        pieces: list[str | int | Part] = []
        for at, piece in enumerate(_SLOT.split(skeleton)):
            pieces += turns[int(piece)][1] if at % 2 else self._vocabulary.split_controls(piece)
        parts: list[Part] = []
        items: list[Any] = self._vocabulary.encode_around(pieces)
        for is_part, group in groupby(items, lambda item: isinstance(item, Part)):
            run = list(group)
            parts += run if is_part else [Part(run)]
        return parts

    def _skeleton(self, roles: Sequence[str]) -> str:
        """The template's own text, with a numbered slot in place of each message."""
        messages = [{"role": role, "content": f"\ue000{n}\ue001"} for n, role in enumerate(roles)]
        text: str = self._tokenizer.apply_chat_template(
            messages,
            chat_template=self._fallback,
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )
        # Some templates open a thinking block whatever they are told.
        return text + "\n</think>\n\n" if text.rstrip().endswith("<think>") else text
