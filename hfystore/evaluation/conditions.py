"""The nine conditions of the Late Interaction HFY article, as prompts for any bank."""

from dataclasses import replace

import torch
from torch.nn.functional import normalize

from hfystore.answering.composer import Composer
from hfystore.bank import Bank
from hfystore.errors import InputError
from hfystore.model.prompt import Part, Prompt
from hfystore.retrieval.recollection import Recollection

_TEXT_MEMORIES = 3  # the article gives its three relevant memories as text


def condition_prompts(bank: Bank, question: str, alpha: float = 1.8) -> dict[str, Prompt]:
    """Unlike in the article, every condition has the same instruction."""
    composer = Composer(bank.encoder, question, always_instruct=True)

    def recollect(alpha: float) -> Recollection:
        settings = replace(bank.preset.steps, alpha=(alpha, alpha))
        return bank.edition.retriever.recollect(question, (), settings, None, hops=0)[0]

    found = recollect(alpha)
    if not found.rows:
        raise InputError("the bank is empty")
    state = found.aligned_state()
    noise = torch.randn(state.shape, generator=torch.Generator().manual_seed(0)).to(state)
    states = {
        "hfy": state,
        "softmax": recollect(1.0).aligned_state(),
        "sparsemax": recollect(2.0).aligned_state(),
        "random states": normalize(noise, dim=1) * state.norm(dim=1, keepdim=True),
        "zero states": torch.zeros_like(state),
        "top-1 memory": bank.encoder.states(found.rows[0]),
    }
    text = "\n\n".join(hit.text for hit in found.hits()[:_TEXT_MEMORIES])
    return {
        "baseline": composer.bare(),
        "reserved tokens": composer.with_memory(Part(composer.placeholders(len(state)))),
        **{name: composer.with_aligned(value) for name, value in states.items()},
        "text": composer.with_context([text]),
    }
