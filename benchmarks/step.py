"""One HFY step beside the article's padded form, and beside other MaxSim kernels on a GPU."""

from contextlib import suppress

import torch
from entmax import entmax_bisect
from timing import print_machine, print_row, race
from torch.nn.functional import normalize, pad
from torch.nn.utils.rnn import pad_sequence

from hfystore.hopfield import Ragged, Separation
from hfystore.hopfield.step import Memories

ALPHA, BETA, QUERY_TOKENS = 1.85, 5.0, 16


def shortlist(count, dim, longest, device, dtype):
    """Random memories, of which three hold the query's tokens under noise."""
    random = torch.Generator().manual_seed(0)
    lengths = torch.randint(QUERY_TOKENS, longest, (count,), generator=random).tolist()
    query, *memories = (torch.randn(n, dim, generator=random) for n in (QUERY_TOKENS, *lengths))
    for memory in memories[:3]:
        memory[:QUERY_TOKENS] += 2 * query
    return query.to(device, dtype), [memory.to(device, dtype) for memory in memories]


def ours(kind, query, memories):
    layout = Ragged.of(list(map(len, memories)), query.device)
    parts, separation = kind(torch.cat(memories), layout), Separation(ALPHA, BETA)

    def step():
        similarity, scores = parts.match(query, None)
        return parts.read_out(similarity, parts.weigh(scores, separation), separation)[1]

    return step


def padded(query, memories, maxsim=None):
    """The article's step. Given another MaxSim kernel, it aligns only the memories with weight."""
    states = pad_sequence(memories, batch_first=True)  # [memories, longest, dim]
    units, lengths = (
        normalize(states, dim=2),
        states.new_tensor(list(map(len, memories)), dtype=int),
    )
    hidden = (torch.arange(states.shape[1], device=query.device) >= lengths[:, None])[:, None]

    def step():
        asked, kept = normalize(query, dim=1), slice(None)
        if maxsim:
            weights = entmax_bisect(BETA * maxsim(asked) / len(query), ALPHA, n_iter=25)
            kept = weights.nonzero()[:, 0]
        similarity = (asked @ units[kept].mT).float().masked_fill(hidden[kept], -torch.inf)
        if not maxsim:
            weights = entmax_bisect(BETA * similarity.amax(2).mean(1), ALPHA, n_iter=25)
        aligned = entmax_bisect(BETA * similarity, ALPHA, n_iter=25) * weights[kept, None, None]
        return (aligned.to(states.dtype) @ states[kept]).sum(0)

    return step


def peer_kernels(query, memories):
    """Those that are installed. They get unit keys, made before the clock starts."""
    units, lengths = normalize(torch.cat(memories), dim=1), list(map(len, memories))
    ends = pad(torch.tensor(lengths).cumsum(0), (1, 0)).to(query.device, torch.int32)
    whole, kernels = ends.new_tensor([0, len(query)]), {}
    with suppress(ImportError):
        from flash_maxsim import flash_maxsim_packed

        kernels["flash-maxsim"] = lambda q: flash_maxsim_packed(q, units, ends, max(lengths))
    with suppress(ImportError):
        from late_interaction_kernels import maxsim_varlen

        kernels["late-interaction-kernels"] = lambda q: maxsim_varlen(
            q, units, whole, ends, len(query), max(lengths)
        )[0]
    return kernels


def compare(device, count=256, dim=2560, longest=256, rounds=20):
    on_gpu = device.type == "cuda"
    given = shortlist(count, dim, longest, device, torch.bfloat16 if on_gpu else torch.float32)
    steps = {"torch": ours(Memories, *given), "padded": padded(*given)}
    if on_gpu:
        from hfystore.hopfield.fused import FusedMemories

        steps["triton"] = ours(FusedMemories, *given)
        steps |= {name: padded(*given, kernel) for name, kernel in peer_kernels(*given).items()}
    expected = steps["padded"]().float()
    for name, step in list(steps.items()):
        try:
            assert (step() - expected).norm() < 0.05 * expected.norm(), "another result"
        except Exception as error:
            if name in ("torch", "triton"):
                raise
            print(f"{name} is left out: {error}")  # a peer may not take so many dimensions
            del steps[name]
    times = {name: 1e3 * seconds for name, seconds in race(steps, rounds).items()}
    print_row(f"ms a step, {count} memories of {dim}", times)


if __name__ == "__main__":
    print_machine()
    compare(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
