"""OpenAI's chat completions and models."""

import re
import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from hfystore.records import Answer, Hit
from hfystore.server.lanes import Lanes, Work
from hfystore.server.replies import Refusal, reply
from hfystore.server.schemas import Body, Where
from hfystore.server.streaming import Stream, while_connected
from hfystore.settings import LARGEST_SHORTLIST, MOST_HOPS

router = APIRouter(tags=["OpenAI"])

MODEL, PLAIN_MODEL = "hfystore", "hfystore-plain"
_SOURCES = re.compile(r"\n\n(?:Sources|Closest passages):(?:\n++\[\d++\] .*+)++")
_NO_EFFECT = {"user", "metadata", "store", "service_tier", "safety_identifier", "prediction"}
_NO_EFFECT |= {"parallel_tool_calls", "prompt_cache_key", "prompt_cache_options"}
_NO_EFFECT |= {"prompt_cache_retention"}
# Options that we lack, with the values at which they ask for nothing.
_NEUTRAL: dict[str, list[Any]] = {
    "n": [1],
    "logprobs": [False],
    "top_logprobs": [0],
    "logit_bias": [{}],
    "tools": [[]],
    "functions": [[]],
    "tool_choice": ["none", "auto"],
    "function_call": ["none", "auto"],
    "modalities": [["text"]],
    "response_format": [{"type": "text"}],
    "reasoning_effort": ["none"],
    "verbosity": ["medium"],
    "min_p": [0],
}
Penalty = Annotated[float | None, Field(ge=-2, le=2)]
Count = Annotated[int | None, Field(ge=1)]


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[TextPart] | None = None
    tool_calls: Annotated[list[Any], Field(max_length=0)] | None = None

    def turn(self) -> tuple[str, str]:
        parts = self.content or ""
        text = parts if isinstance(parts, str) else "\n".join(part.text for part in parts)
        if self.role == "assistant":  # our own list of sources, sent back by a chat app
            start = max(0, text.rfind("\n\nSources:"), text.rfind("\n\nClosest passages:"))
            return self.role, text[:start] if _SOURCES.fullmatch(text.rstrip(), start) else text
        return "user" if self.role == "user" else "system", text


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(Body):
    model_config = ConfigDict(extra="allow")  # `options` judges the others

    model: str = Field(MODEL, description=f"Any name but {PLAIN_MODEL} answers from the bank.")
    messages: list[Message] = Field(min_length=1, max_length=2048)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_tokens: Count = None
    max_completion_tokens: Count = None
    temperature: Annotated[float | None, Field(ge=0, le=2)] = None
    top_p: Annotated[float | None, Field(ge=0, le=1)] = None
    frequency_penalty: Penalty = None
    presence_penalty: Penalty = None
    seed: int | None = None
    stop: (
        Annotated[str, Field(max_length=256)]
        | Annotated[list[Annotated[str, Field(max_length=256)]], Field(max_length=16)]
        | None
    ) = None
    top_k: Annotated[int | None, Field(ge=0)] = None
    repetition_penalty: Annotated[float | None, Field(ge=0.01, le=100)] = None
    where: Where = None
    k: Annotated[int | None, Field(ge=1, le=LARGEST_SHORTLIST)] = None
    hops: Annotated[int | None, Field(ge=0, le=MOST_HOPS)] = None
    inject: Literal["states", "aligned", "text", "none"] | None = None
    abstain: bool | None = None
    list_sources: bool = Field(True, description="End the text with its sources.")

    def options(self) -> tuple[str, dict[str, Any]]:
        """The question, and the options of `Bank.stream`."""
        for name, value in (self.model_extra or {}).items():
            if name not in _NO_EFFECT and value not in [None, *_NEUTRAL.get(name, ())]:
                raise Refusal(400, f"{name} is not supported", name)
        turns = [message.turn() for message in self.messages]
        spoken = [n for n, (role, _) in enumerate(turns) if role != "system"]
        if not spoken or turns[spoken[-1]][0] != "user":
            raise Refusal(400, "the last message must be the user's", "messages")
        question = turns.pop(spoken[-1])[1]
        same = "temperature frequency_penalty presence_penalty top_k repetition_penalty"
        names = [*same.split(), "where", "k", "hops", "inject", "abstain"]
        options = {name: getattr(self, name) for name in names} | {
            "top_p": None if self.top_p is None else max(self.top_p, 1e-9),
            "seed": None if self.seed is None else self.seed % 2**63,
            "max_new_tokens": self.max_completion_tokens or self.max_tokens or 512,
            "history": turns,
            "stop": list(filter(None, self.stop if isinstance(self.stop, list) else [self.stop])),
        }
        options |= {"inject": "none"} if self.model == PLAIN_MODEL else {}
        return question, {name: value for name, value in options.items() if value is not None}


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class Said(BaseModel):
    role: Literal["assistant"] = "assistant"
    content: str
    refusal: None = None


class Choice(BaseModel):
    index: int = 0
    message: Said
    finish_reason: Literal["stop", "length"]
    logprobs: None = None


class Completion(BaseModel):
    id: str
    object: Literal["chat.completion"] = "chat.completion"
    created: int
    model: str
    choices: list[Choice]
    usage: Usage
    citations: list[Hit]
    abstained: bool
    closest: list[Hit]


class Model(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "hfystore"


class Models(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]


@router.get("/v1/models")
async def list_models() -> Models:
    """One model answers from the bank. The plain one does not search, for titles and the like."""
    return Models(data=[Model(id=MODEL), Model(id=PLAIN_MODEL)])


@router.get("/v1/models/{model}")
async def get_model(model: str) -> Model:
    if model not in (MODEL, PLAIN_MODEL):
        raise Refusal(404, f"there is no model {model!r}", "model")
    return Model(id=model)


@router.post(
    "/v1/chat/completions",
    response_model=Completion,
    responses={200: {"content": {"text/event-stream": {}}}},
)
async def complete_chat(body: ChatRequest, request: Request, work: Work) -> Response:
    """Answer the last message. `citations` is in the reply, or in the chunk that ends a stream."""
    pieces = _pieces(work, *body.options())
    head: dict[str, Any] = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
    head["model"] = PLAIN_MODEL if body.model == PLAIN_MODEL else MODEL
    if body.stream:
        return await Stream.of(request, _chunks(pieces, head, body), _event, "text/event-stream")
    answer = await while_connected(request, _last(pieces))
    said = Said(content=answer.text + _sources(answer) * body.list_sources)
    choices = [Choice(message=said, finish_reason=_reason(answer))]
    return reply(Completion(**head, choices=choices, usage=_usage(answer), **_grounds(answer)))


async def _pieces(work: Lanes, question: str, options: dict[str, Any]) -> AsyncGenerator[Any]:
    """The text in pieces, then the `Answer`. Nothing is decoded unless the next is asked for."""
    async with work.answers.turn():
        stream = await work.answers.step(work.bank.stream, question, **options)
        yield ""
        while (piece := await work.answers.step(next, stream, None)) is not None:
            yield piece
    yield stream.answer


async def _last(pieces: AsyncGenerator[Any]) -> Answer:
    return [piece async for piece in pieces][-1]


async def _chunks(
    pieces: AsyncGenerator[Any], head: dict[str, Any], body: ChatRequest
) -> AsyncGenerator[Any]:
    with_usage = body.stream_options and body.stream_options.include_usage
    head = head | {"object": "chat.completion.chunk"} | ({"usage": None} if with_usage else {})

    def chunk(reason: str | None = None, **delta: str) -> dict[str, Any]:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    async with aclosing(pieces):
        yield chunk(role="assistant", content=await anext(pieces))
        while isinstance(answer := await anext(pieces), str):
            yield chunk(content=answer)
    if body.list_sources and (sources := _sources(answer)):
        yield chunk(content=sources)
    yield chunk(_reason(answer)) | _grounds(answer)
    if with_usage:
        yield head | {"choices": [], "usage": _usage(answer)}
    yield "[DONE]"


def _event(item: Any) -> str:
    return (
        f"data: {item if isinstance(item, str) else to_json(item, ensure_ascii=True).decode()}\n\n"
    )


def _reason(answer: Answer) -> Literal["stop", "length"]:
    return "length" if answer.truncated else "stop"


def _usage(answer: Answer) -> Usage:
    read, written = answer.prompt_tokens, answer.new_tokens
    return Usage(prompt_tokens=read, completion_tokens=written, total_tokens=read + written)


def _grounds(answer: Answer) -> dict[str, Any]:
    return {name: getattr(answer, name) for name in ("citations", "abstained", "closest")}


def _sources(answer: Answer) -> str:
    """Chat apps draw Markdown, so a document's words go in a code span, where they stay text."""
    title, hits = (
        ("Sources", answer.citations) if answer.citations else ("Closest passages", answer.closest)
    )
    places = ((h.title, h.heading, f"page {h.page}" if h.page else None, h.id) for h in hits)
    names = (", ".join(dict.fromkeys(filter(None, place))) for place in places)
    spans = (" ".join(name.replace("`", "'").split()) for name in names)
    lines = "".join(f"\n\n[{n}] `{span}`" for n, span in enumerate(spans, 1))
    return lines and f"\n\n{title}:{lines}"
