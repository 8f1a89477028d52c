"""Write a set of files so that either all of them appear, whole, or none does."""

import os
import platform
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import BinaryIO

from phasediv.errors import InputError
from phasediv.io.protection import require_inputs_kept

Content = bytes | Callable[[BinaryIO], object]  # The bytes, or a function that writes them to a stream.

# A draft's name tells the machine and the process that write it.
_DRAFTS, _OWNER = ".phasediv-*.part", re.compile(r"\.phasediv-(\w+)-(\d+)-\w+\.part")
_MACHINE = f"{zlib.crc32(platform.node().encode()):08x}"
_LONGEST_WRITE = 24 * 3600  # seconds


def require_writable(paths: Iterable[Path], overwrite: bool) -> None:
    """Refuse paths that cannot or may not be written. Call it before long work, to fail early."""
    paths = list(paths)
    require_inputs_kept(paths)
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a folder; give the name of a file")
        if not overwrite and os.path.lexists(path):
            raise InputError(
                f"{path} exists; choose another output, or replace it with --overwrite (overwrite=True)"
            )
        require_folder(path)


def require_folder(path: Path) -> None:
    """Refuse a path whose folder cannot be made or written in."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: {folder} is a file, not a folder")
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: no permission to write in {folder}")


def write_files(files: Mapping[Path, Content], *, overwrite: bool = False, tidy: bool = True) -> None:
    """Write `files`, making their folders as needed and, with `tidy`, clearing them of dead drafts.

    Each goes to a hidden name beside its own, and all are renamed in order once the last is on the disk.
    After an error or Ctrl-C nothing new is left, and the files that were there are unchanged.
    """
    require_writable(files, overwrite)
    for folder in {path.parent for path in files} if tidy else ():
        remove_drafts(folder)
    new_folders = {folder for path in files for folder in path.absolute().parents if not folder.exists()}
    drafts = {path: _draft_of(path) for path in files}
    try:
        for path, content in files.items():
            _write_draft(path, drafts[path], content)
        require_writable(files, overwrite)  # Another process may have been quicker.
        for path, draft in drafts.items():
            draft.replace(path)
    except BaseException:
        for draft in drafts.values():
            _remove(draft)
        for folder in sorted(new_folders, reverse=True):
            with suppress(OSError):
                folder.rmdir()
        raise


def write_anew(path: Path, content: Content | Mapping[str, Content]) -> Path:
    """Write a file, or a folder of named files, as the first of path, path-2, ... that is free by then."""
    remove_drafts(path.parent)
    draft = _draft_of(path)
    try:
        for name, each in content.items() if isinstance(content, Mapping) else [("", content)]:
            _write_draft(path / name, draft / name, each)
        names = chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2)))
        return next(place for place in names if _moved(draft, place))
    finally:
        _remove(draft)


def _moved(draft: Path, place: Path) -> bool:
    if os.path.lexists(place):
        return False
    try:
        draft.rename(place)
    except OSError:
        if not place.exists():
            raise
        return False  # Another run has just taken the name.
    return True


def remove_drafts(folder: Path, *, locked: bool = False) -> None:
    """Remove what killed processes left in a folder: all its drafts, if it is `locked` for this one."""
    for draft in folder.glob(_DRAFTS):
        with suppress(OSError):
            if locked or not _in_use(draft):
                _remove(draft)


def _in_use(draft: Path) -> bool:
    import psutil

    owner = _OWNER.fullmatch(draft.name)
    if owner is None or time.time() - draft.stat().st_mtime > _LONGEST_WRITE:
        return False
    return owner[1] != _MACHINE or bool(psutil.pid_exists(int(owner[2])))


def _draft_of(path: Path) -> Path:
    return path.with_name(_DRAFTS.replace("*", f"{_MACHINE}-{os.getpid()}-{secrets.token_hex(8)}"))


def _remove(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    with suppress(OSError):
        draft.unlink()


def _write_draft(path: Path, draft: Path, content: Content) -> None:
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as stream:
            if isinstance(content, bytes):
                stream.write(content)
            else:
                content(stream)
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
