"""A store's manifest: making a store, reading its format, and migrating an older one."""

import json
import pkgutil
import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from hfystore.errors import Reencoded, StoreError, first_line
from hfystore.settings import MANIFEST
from hfystore.store import disk
from hfystore.store.folder import Folder
from hfystore.store.place import DATA_NAME, Place

if TYPE_CHECKING:
    from hfystore.store.bucket import Bucket

Manifest = dict[str, Any]

SEAL = "seal"  # in a bucket's manifest while a reencode copies the last writes
_SMALL_FILES = ("tuning.safetensors", "projection.safetensors")  # that a step may read
# A manifest may be someone else's, so the names in it must not lead out of the folder.
_DATA, _TABLE = re.compile(rf"\.|{DATA_NAME.pattern}"), re.compile(r"\w+")


def create(place: Place, manifest: Manifest, files: Mapping[str, bytes], exist_ok: bool) -> bool:
    """Make a store by running every migration; False if it was there. Its manifest comes last."""
    try:
        place.check_vacant()
        if isinstance(place, Folder):
            _create_in_folder(place, manifest, files)
        else:
            _create_in_bucket(cast("Bucket", place), manifest, files)
    except StoreError:
        if exist_ok and place.has_store():  # also if another process was quicker
            return False
        raise
    return True


def _create_in_folder(folder: Folder, manifest: Manifest, files: Mapping[str, bytes]) -> None:
    with folder.writing(make=True):
        folder.check_vacant()
        if any(folder.path.glob("**/*.lance/data/*")):
            raise StoreError(f"{folder} holds a bank that has lost its {MANIFEST}")
        for name, content in files.items():
            (folder.path / name).write_bytes(content)
        manifest = _stepped(folder.path, manifest | {"format": 0}, folder)
        disk.flush(folder.path)
        save(folder, manifest)


def _create_in_bucket(bucket: "Bucket", manifest: Manifest, files: Mapping[str, bytes]) -> None:
    if not bucket.is_draft:
        with bucket.drafting() as draft:
            return _create_in_bucket(draft, manifest, files)
    with bucket.writing(), tempfile.TemporaryDirectory() as local:
        _create_in_folder(Folder(Path(local)), manifest, files)
        for file in map(Path, disk.files_in(Path(local))):
            if file.suffix != ".lock":
                bucket.upload(file.relative_to(local).as_posix(), file)
    return None


def read(place: Place) -> Manifest:
    """The manifest as it is stored. A newer format is refused."""
    try:
        manifest = json.loads(place.read(MANIFEST))
        version = manifest["format"] = int(manifest["format"])
        if not 0 < version <= (known := len(steps())):
            raise StoreError(f"{place} has format {version}; this hfystore reads up to {known}")
        if not (_DATA.fullmatch(manifest.get("data", ".")) and _TABLE.fullmatch(manifest["table"])):
            raise ValueError("it names a table outside the bank")
        int(manifest["columns"]["keys"]["dim"])
    except (FileNotFoundError, NotADirectoryError):
        raise StoreError(f"there is no bank at {place}") from None
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise StoreError(f"cannot read {place}/{MANIFEST}: {first_line(error)}") from error
    return manifest


def current(place: Place) -> Manifest:
    """The manifest in today's format. A store that cannot be written is migrated in memory."""
    if not isinstance(place, Folder):
        return _migrate_bucket(cast("Bucket", place), must_save=False)
    return migrate(place) if place.is_writable else _stepped(place.path, read(place), None)


def migrate(place: Place) -> Manifest:
    """Each step takes effect whole or not at all."""
    if not isinstance(place, Folder):
        return _migrate_bucket(cast("Bucket", place), must_save=True)
    if (manifest := read(place))["format"] < len(steps()):
        with place.writing():
            while (manifest := read(place))["format"] < len(steps()):
                stepped = _step(place.path, manifest, place)
                disk.flush(place.path)
                save(place, stepped)
    return manifest


def _migrate_bucket(bucket: "Bucket", must_save: bool) -> Manifest:
    """The steps read a copy of the small files, and alter the table where it lies."""
    while (manifest := read(bucket))["format"] < len(steps()):
        with bucket.writing(), tempfile.TemporaryDirectory() as local:
            stored, seen = bucket.read_tagged(MANIFEST)
            if json.loads(stored) != manifest:
                continue
            Path(local, data := manifest.get("data", ".")).mkdir(exist_ok=True)
            for name in _SMALL_FILES:
                with suppress(FileNotFoundError):
                    Path(local, data, name).write_bytes((bucket / data).read(name))
            try:
                tag = bucket.write_if(MANIFEST, stored, seen)  # only to see whether we may write
            except PermissionError:
                if must_save:
                    raise
                return _stepped(Path(local), manifest, None)
            if tag:
                bucket.write_if(MANIFEST, dump(_stepped(Path(local), manifest, bucket)), tag)
    return manifest


def names_same_data(stored: Manifest, known: Manifest) -> bool:
    """It leaves out what a migration adds, as one in memory does not reach the stored manifest."""

    def named(manifest: Manifest) -> list[Any]:
        models = [manifest.get("bank", {}).get(name) for name in ("model", "embedder")]
        return [manifest.get("data", "."), manifest["table"], manifest["columns"], *models]

    return named(stored) == named(known)


def confirm(place: Place, known: Manifest) -> None:
    """After a write without a lock: make sure that no reencode leaves it behind.

    A reencode seals the manifest, copies the last writes, and swaps only if its seal is unbroken.
    So a write that finds no seal will be copied, and one that finds a seal breaks it.
    """
    while not isinstance(place, Folder):
        bucket = cast("Bucket", place)
        data, tag = bucket.read_tagged(MANIFEST)
        if not names_same_data(stored := json.loads(data), known):
            raise Reencoded(f"{place} was re-encoded or replaced: try again")
        if stored.pop(SEAL, None) is None or bucket.write_if(MANIFEST, dump(stored), tag):
            return


def dump(manifest: Manifest) -> bytes:
    return json.dumps(manifest, indent=2).encode()


def save(folder: Folder, manifest: Manifest) -> None:
    with disk.replacing(folder.path / MANIFEST) as file:
        file.write(dump(manifest))


def steps() -> list[str]:
    package = import_module("hfystore.migrations")
    return sorted(f"{package.__name__}.{m.name}" for m in pkgutil.iter_modules(package.__path__))


def _stepped(folder: Path, manifest: Manifest, writable: Place | None) -> Manifest:
    while manifest["format"] < len(steps()):
        manifest = _step(folder, manifest, writable)
    return manifest


def _step(folder: Path, manifest: Manifest, writable: Place | None) -> Manifest:
    """Without a `writable` place, the table stays as it is."""
    version, before = manifest["format"] + 1, set(folder.iterdir())
    try:
        step = import_module(steps()[version - 1])
        if writable and hasattr(step, "alter"):
            table = writable / manifest["data"] / f"{manifest['table']}.lance"
            step.alter(str(table), table.options)
        return step.apply(folder, manifest) | {"format": version}
    except Exception as error:
        disk.remove(*set(folder.iterdir()) - before)
        raise StoreError(
            f"cannot take {folder} to format {version}: {first_line(error)}"
        ) from error
