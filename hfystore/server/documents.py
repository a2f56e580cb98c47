"""Adding, reading and deleting documents. No route reads a path or a URL."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace
from pathlib import PurePath
from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, Request, Response, UploadFile
from pydantic import BaseModel, Field
from pydantic_core import to_json

from hfystore.documents import secrets
from hfystore.documents.readers import is_read
from hfystore.records import Document, Failure, File, IngestReport
from hfystore.server.lanes import Lanes, Work
from hfystore.server.replies import Refusal, reply
from hfystore.server.schemas import Body, Where
from hfystore.server.streaming import Stream
from hfystore.values import parse_json
from hfystore.writing.writer import Progress

router = APIRouter(prefix="/v1/documents", tags=["Documents"])

_LINES = "application/x-ndjson"


class NewDocument(Body):
    text: str
    id: str | None = None
    title: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    updated: str | None = Field(None, description="An ISO 8601 time. Default: now.")


class AddRequest(Body):
    documents: list[NewDocument | str]


class Ids(Body):
    ids: list[str] = Field(max_length=10_000)


class Added(BaseModel):
    ids: list[str]


class Page(BaseModel):
    documents: list[Document]
    total: int


class DeleteRequest(Body):
    ids: list[str] | None = None
    where: Where = None


class Deleted(BaseModel):
    deleted: int


class NewMetadata(Body):
    metadata: dict[str, Any]


@router.post("")
async def add_documents(body: AddRequest, work: Work) -> Added:
    """Store texts, or replace those with the same id."""
    given = [one if isinstance(one, str) else Document(**vars(one)) for one in body.documents]
    return Added(ids=await work.writes.run(work.bank.add, given))


@router.post("/upload", response_model=IngestReport, responses={200: {"content": {_LINES: {}}}})
async def upload_files(
    request: Request,
    work: Work,
    files: list[UploadFile],
    metadata: Annotated[str | None, Form(description="A JSON object for all of them.")] = None,
    id_prefix: Annotated[str, Form(description="Goes before the names and the records' ids.")] = "",
    from_folder: Annotated[bool, Form(description="Skip what ingest skips in a folder.")] = False,
    progress: Annotated[
        bool, Query(description="Stream lines of progress, then the report.")
    ] = False,
) -> Response:
    """Store files under their names. A file that cannot be read is listed in `failed`."""
    names = [id_prefix + (file.filename or "") for file in files]
    if len(set(names)) < len(names):
        raise Refusal(400, "two files have the same name", "files")
    given = [
        File(await file.read(), name or None, screened=from_folder)
        for file, name in zip(files, names, strict=True)
    ]
    unread = {name: why for name in names if from_folder and (why := _reason_to_skip(name))}
    about = parse_json("metadata", metadata)

    def ingest(on_progress: Callable[[Progress], None] | None = None) -> IngestReport:
        wanted = [file for file in given if file.name not in unread]
        report = work.bank.ingest(
            wanted, metadata=about, id_prefix=id_prefix, on_progress=on_progress
        )
        report.skipped += [Failure(*one) for one in sorted(unread.items())]
        return report

    if not progress:
        return reply(await work.writes.run(ingest))
    lines = _with_progress(work, ingest)
    return await Stream.of(request, lines, lambda item: to_json(item).decode() + "\n", _LINES)


def _reason_to_skip(name: str) -> str | None:
    if secrets.is_secret_name(PurePath(name)):
        return secrets.REASON
    return None if is_read(PurePath(name).name) else "not a format that is read"


async def _with_progress(work: Lanes, ingest: Callable[..., IngestReport]) -> AsyncGenerator[Any]:
    latest = deque([Progress()], maxlen=1)
    running = asyncio.create_task(work.writes.run(ingest, latest.append))
    try:
        await asyncio.sleep(0)  # a full queue refuses at once
        while not running.done():
            yield {"progress": replace(latest[0])}
            await asyncio.wait([running], timeout=0.25)
        yield {"report": running.result()}
    finally:
        running.cancel()


@router.get("", response_model=Page)
async def list_documents(
    work: Work,
    where: Annotated[str | None, Query(description="A filter, as JSON.")] = None,
    limit: Annotated[int, Query(ge=0, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0, le=2**53)] = 0,
    characters: Annotated[int | None, Query(ge=0, description="Cut each text to this.")] = None,
) -> Response:
    """One page, in the order of the ids."""
    test = parse_json("where", where)
    found = await work.reads.run(work.bank.list, test, limit, offset)
    page = [replace(document, text=document.text[:characters]) for document in found]
    return reply({"documents": page, "total": await work.reads.run(work.bank.count, test)})


@router.post("/get", response_model=Page)
async def get_documents(body: Ids, work: Work) -> Response:
    """In the order given. Unknown ids are left out."""
    found = await work.reads.run(work.bank.get, list(dict.fromkeys(body.ids)))
    return reply({"documents": found, "total": len(found)})


@router.post("/delete")
async def delete_documents(body: DeleteRequest, work: Work) -> Deleted:
    """By ids, by filter, or both. With neither, nothing is deleted."""
    return Deleted(deleted=await work.writes.run(work.bank.delete, body.ids, body.where))


@router.get("/{id:path}", response_model=Document)
async def get_document(id: str, work: Work) -> Response:
    if not (found := await work.reads.run(work.bank.get, [id])):
        raise _missing(id)
    return reply(found[0])


@router.patch("/{id:path}", response_model=Document)
async def replace_metadata(id: str, body: NewMetadata, work: Work) -> Response:
    """Nothing is encoded again."""
    await get_document(id, work)
    await work.writes.run(work.bank.update, id, body.metadata)
    return await get_document(id, work)


@router.delete("/{id:path}")
async def delete_document(id: str, work: Work) -> Deleted:
    if not await work.writes.run(work.bank.delete, [id]):
        raise _missing(id)
    return Deleted(deleted=1)


def _missing(id_: str) -> Refusal:
    return Refusal(404, f"there is no document {id_!r}", "id")
