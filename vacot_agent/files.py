"""Writes that lose nothing: to no folder but our own, and never left half done by a kill or a full disk."""

import hashlib
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from vacot_agent.errors import RequestError

DRAFT = ".draft-"
FORMAT = 2  # of all that is stored


def check_format(version: Any, what: object = "it") -> int:
    """Every earlier format is read, and written again as the present one."""
    if version not in range(1, FORMAT + 1):
        raise RequestError(f"{what} has the format {version}, and this release reads {FORMAT}: upgrade vacot-agent")
    return FORMAT


def check_folder(path: Path, marker: str, what: str) -> None:
    """Refuse all but a new folder, or one that has `marker`: the first file that `what` writes there."""
    if path.is_file():
        raise RequestError(f"{path} is a file, and {what} needs a folder")
    # In this order, since another rank may be making the folder.
    if any(not entry.name.startswith(".") for entry in path.glob("*")) and not (path / marker).is_file():
        raise RequestError(f"{path} holds other files: give {what} a new folder, with --out")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a draft path to make a file or a folder at. It becomes `path` only if the block ends well."""
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{DRAFT}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield draft
        draft.replace(path)
    except BaseException:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)
        raise


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for a lock that threads and processes share. On POSIX, filelock's own work would be a tenth of a node's."""
    if sys.platform == "win32":
        with FileLock(path):
            yield
    else:
        import fcntl

        with path.open("ab", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


def write_atomic(path: Path, content: bytes | str) -> None:
    with atomic(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "vacot-agent")


def content_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def put_aside(path: Path, folder: Path) -> Path:
    """Keep a copy of a file that is about to be replaced, in `folder`/replaced."""
    copy = folder / "replaced" / f"{path.stem}-{content_hash(path)}{path.suffix}"
    write_atomic(copy, path.read_bytes())
    return copy


def sampled_hash(paths: Iterable[Path], blocks: int = 1024, block: int = 2**14) -> str:
    """Of weights, which may be too large to read twice. A file of over 16 MiB is read at evenly spaced places."""
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            size = path.stat().st_size
            total.update(str(size).encode())
            for start in range(0, size, max(block, size // blocks)):
                file.seek(start)
                total.update(file.read(block))
    return total.hexdigest()[:16]
