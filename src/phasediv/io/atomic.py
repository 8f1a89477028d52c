"""Write a set of files so that either all of them appear, whole, or none does."""

import os
import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from phasediv.errors import InputError

DRAFTS = ".phasediv-*.part"
Content = bytes | Callable[[BinaryIO], object]  # The bytes, or a function that writes them to a stream.


def require_writable(paths: Iterable[Path], overwrite: bool) -> None:
    """Refuse paths that cannot or may not be written. Call it before long work, to fail early."""
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a folder; give the name of a file")
        if not overwrite and os.path.lexists(path):
            raise InputError(
                f"{path} exists; choose another output, or replace it with --overwrite (overwrite=True)"
            )
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir():
            raise InputError(f"cannot write {path}: {folder} is a file, not a folder")
        if not os.access(folder, os.W_OK):
            raise InputError(f"cannot write {path}: no permission to write in {folder}")


def write_files(files: Mapping[Path, Content], *, overwrite: bool = False) -> None:
    """Write `files`, making their folders as needed.

    Each goes to a hidden name beside its own, and all are renamed once the last is on the disk. After
    an error or Ctrl-C nothing new is left, and the files that were there are unchanged.
    """
    require_writable(files, overwrite)
    new_folders = {folder for path in files for folder in path.absolute().parents if not folder.exists()}
    drafts = {path: path.with_name(DRAFTS.replace("*", secrets.token_hex(8))) for path in files}
    try:
        for path, content in files.items():
            _write_draft(path, drafts[path], content)
        require_writable(files, overwrite)  # Another process may have been quicker.
        for path, draft in drafts.items():
            draft.replace(path)
    except BaseException:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
        for folder in sorted(new_folders, reverse=True):
            with suppress(OSError):
                folder.rmdir()
        raise


def _write_draft(path: Path, draft: Path, content: Content) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as stream:
            if isinstance(content, bytes):
                stream.write(content)
            else:
                content(stream)
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
