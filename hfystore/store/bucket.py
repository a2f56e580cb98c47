"""A store under a prefix of an S3 bucket. There is no lock: what must not race is conditional.

boto3 and Lance each find the credentials in the environment. They never pass through here.
"""

import hashlib
import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from hfystore.errors import StoreError, first_line, writing_to
from hfystore.settings import MANIFEST
from hfystore.store.manifest import dump
from hfystore.store.place import DATA_NAME, Place, new_data_name

if TYPE_CHECKING:
    from hfystore.store.indexing.shelf import Shelf

_ADDRESS = re.compile(r"s3://([\w.-]+)((?:/(?!\.\.?(?:/|$))[\w.=!()-]+)*)/?", re.I | re.ASCII)
_ERRORS = {
    **dict.fromkeys(("NoSuchKey", "404"), FileNotFoundError),
    "PreconditionFailed": FileExistsError,
    "ConditionalRequestConflict": BlockingIOError,  # another write was under way; neither has won
    "AccessDenied": PermissionError,
}


class Entry(NamedTuple):
    name: str  # below the prefix
    size: int
    age: timedelta


class Bucket(Place):
    path: str

    def __init__(self, client: Any, bucket: str, prefix: str, is_draft: bool = False) -> None:
        self._client, self._bucket, self._prefix = client, bucket, prefix  # empty, or ends in /
        self.path, self.is_draft = f"s3://{bucket}/{prefix}".rstrip("/"), is_draft
        self._threads = threading.RLock()
        self._in_doubt: set[str] = set()  # data that the manifest may name

    @property
    def options(self) -> dict[str, str]:  # type: ignore[override]
        options = {"client_max_retries": "3", "aws_region": _region_of(self._client, self._bucket)}
        if not (endpoint := self._client.meta.endpoint_url).endswith(".amazonaws.com"):
            is_plain = endpoint.startswith("http://")
            options |= {"aws_endpoint": endpoint, "allow_http": str(is_plain).lower()}
        return options

    @classmethod
    def at(cls, address: str) -> Self:
        if not (match := _ADDRESS.fullmatch(address)):  # not repeated, as it may hold a secret
            raise StoreError(
                "an address is s3://BUCKET/PREFIX, in letters, digits and . _ - /; "
                "credentials come from the environment"
            )
        settings = Config(
            connect_timeout=10,
            read_timeout=30,
            retries={"mode": "standard"},
            max_pool_connections=32,
        )
        try:
            session = boto3.Session(region_name=os.environ.get("AWS_REGION"))
            client = session.client(
                "s3",
                session.region_name or "us-east-1",
                endpoint_url=os.environ.get("AWS_ENDPOINT"),  # Lance's name for AWS_ENDPOINT_URL
                config=settings,
            )
        except (BotoCoreError, ValueError) as error:
            raise StoreError(f"cannot reach {address}: {first_line(error)}") from None
        return cls(client, match[1], f"{match[2]}/"[1:])

    def __truediv__(self, name: str) -> Self:
        prefix = self._prefix if name == "." else f"{self._prefix}{name}/"
        return type(self)(self._client, self._bucket, prefix, self.is_draft)

    def read(self, name: str) -> bytes:
        return self.read_tagged(name)[0]

    def read_tagged(self, name: str) -> tuple[bytes, str]:
        with _as_os_error():
            reply = self._client.get_object(**self._key(name))
            return reply["Body"].read(), reply["ETag"]

    def write(self, name: str, data: bytes) -> None:
        with _as_os_error():
            self._client.put_object(**self._key(name), Body=data)

    def write_if(self, name: str, data: bytes, tag: str | None) -> str | None:
        """Only over the version with this tag, or where there is none. The new tag, or None."""
        condition = {"IfNoneMatch": "*"} if tag is None else {"IfMatch": tag}
        pause = 0.02  # seconds
        while True:
            try:
                with _as_os_error():
                    reply = self._client.put_object(**self._key(name), Body=data, **condition)
                return reply["ETag"]
            except FileExistsError:
                found, tag = self.read_tagged(name)  # our own write, if its first reply was lost
                return tag if found == data else None
            except BlockingIOError:
                if (pause := 2 * pause) > 10:
                    raise
                time.sleep(pause)

    def rewrite(self, name: str, change: Callable[[bytes | None], bytes]) -> None:
        while True:
            old, tag = None, None
            with suppress(FileNotFoundError):
                old, tag = self.read_tagged(name)
            if self.write_if(name, change(old), tag):
                return

    def ending(self, name: str, count: int) -> tuple[int, bytes]:
        with _as_os_error():
            if (size := self._client.head_object(**self._key(name))["ContentLength"]) < count:
                return size, b""
            reply = self._client.get_object(**self._key(name), Range=f"bytes=-{count}")
            return size, reply["Body"].read()

    def folders(self) -> list[str]:
        with _as_os_error():
            listing = self._client.get_paginator("list_objects_v2")
            pages = listing.paginate(Bucket=self._bucket, Prefix=self._prefix, Delimiter="/")
            found = [one["Prefix"] for page in pages for one in page.get("CommonPrefixes", ())]
        return [prefix.removeprefix(self._prefix).rstrip("/") for prefix in found]

    def upload(self, name: str, file: Path) -> None:
        with _as_os_error(), file.open("rb") as opened:
            self._client.upload_fileobj(opened, **self._key(name))

    def download(self, name: str, file: IO[bytes]) -> None:
        with _as_os_error():
            self._client.download_fileobj(Fileobj=file, **self._key(name))

    def entries(self) -> Iterator[Entry]:
        with _as_os_error():
            listing = self._client.get_paginator("list_objects_v2")
            for page in listing.paginate(Bucket=self._bucket, Prefix=self._prefix):
                for one in page.get("Contents", ()):
                    if not (name := one["Key"].removeprefix(self._prefix)).endswith("/") and name:
                        yield Entry(name, one["Size"], datetime.now(UTC) - one["LastModified"])

    def remove(self, names: Iterable[str] | None = None) -> None:
        """Some files, or all."""
        waiting = iter([entry.name for entry in self.entries()] if names is None else names)
        while batch := [{"Key": self._prefix + name} for name in islice(waiting, 1000)]:
            with _as_os_error():
                reply = self._client.delete_objects(Bucket=self._bucket, Delete={"Objects": batch})
            if errors := reply.get("Errors"):
                raise OSError(f"{errors[0]['Key']}: {errors[0]['Code']}")

    def stamp(self) -> str:
        return self.read_tagged(MANIFEST)[1]

    def has_store(self) -> bool:
        try:
            return bool(self.stamp())
        except FileNotFoundError:
            return False
        except OSError as error:
            raise StoreError(f"cannot read {self}: {error}") from error

    def check_vacant(self) -> None:
        super().check_vacant()
        with writing_to(self):
            names = {entry.name for entry in islice(self.entries(), 100_000)} - {MANIFEST}
        if not all(DATA_NAME.fullmatch(name.partition("/")[0]) for name in names):
            raise StoreError(f"{self} holds other files; a bank needs a prefix of its own")
        # A draft has a manifest of its own until the bank's names it.
        if any(
            ".lance/data/" in one and f"{one.split('/')[0]}/{MANIFEST}" not in names
            for one in names
        ):
            raise StoreError(f"{self} holds a bank that has lost its {MANIFEST}")

    def size(self) -> int:
        try:
            return sum(entry.size for entry in self.entries())
        except OSError as error:
            raise StoreError(f"cannot read {self}: {error}") from error

    @contextmanager
    def writing(self) -> Iterator[None]:
        with writing_to(self), self._threads:
            yield

    @contextmanager
    def new_data(self) -> Iterator[tuple[str, Self]]:
        """A data folder that nobody else knows. It goes again, unless the manifest has named it."""
        name = new_data_name()
        draft = self / name
        draft.is_draft = True
        try:
            yield name, draft
        finally:
            with suppress(OSError):
                draft.remove([MANIFEST] if name in self._in_doubt else None)

    def name_data(self, name: str, manifest: bytes, tag: str | None) -> bool:
        """Write a manifest that names new data. A write that fails may still arrive."""
        self._in_doubt.add(name)
        with suppress(FileNotFoundError):
            if self.write_if(MANIFEST, manifest, tag):
                return True
        if not (self.has_store() and json.loads(self.read(MANIFEST))["data"] == name):
            self._in_doubt.remove(name)
        return name in self._in_doubt

    @contextmanager
    def drafting(self) -> Iterator[Self]:
        self.check_vacant()
        with self.new_data() as (name, draft):
            yield draft
            with writing_to(self):
                manifest = dump(json.loads(draft.read(MANIFEST)) | {"data": name})
                if draft.write_if(MANIFEST, b"{}", None):
                    raise StoreError(f"{self} ignores conditional writes, which a bank needs")
                if not self.name_data(name, manifest, None):
                    self.check_vacant()

    def shelf(self, data: str, index: str) -> "Shelf":
        from hfystore.store.indexing.remote import RemoteShelf

        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hfystore")
        address = f"{self._client.meta.endpoint_url} {self}{data.partition('/')[2]}"
        name = hashlib.sha256(address.encode()).hexdigest()[:16] + index.removeprefix("index")
        cache = None if self.is_draft else Path(os.environ.get("HFYSTORE_CACHE") or home, name)
        return RemoteShelf(self / data / index, cache)

    def _key(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}


@lru_cache(16)
def _region_of(client: Any, bucket: str) -> str:
    """boto3 follows a redirect to the bucket's region, but Lance does not."""
    with _as_os_error():
        try:
            reply = client.head_bucket(Bucket=bucket)
        except ClientError as error:  # a refusal names the region too
            reply = error.response
    headers = reply.get("ResponseMetadata", {}).get("HTTPHeaders", {})
    return headers.get("x-amz-bucket-region") or client.meta.region_name


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Only the error's code goes on: a server's reply can repeat the key and the token."""
    try:
        yield
    except ClientError as error:
        code = error.response["Error"].get("Code")
        raise _ERRORS.get(code, OSError)(f"S3 answered {code}") from None
    except (BotoCoreError, Boto3Error) as error:
        raise OSError(first_line(error)) from None
