"""One run's hold on an output folder. Results that are to be overwritten stay until the new are whole.

A series that replaces another is made in `.replacement/`. Renaming that to `.replacing/` decides the matter,
and whichever run finds a `.replacing/` moves it into place.
"""

import errno
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from phasediv.errors import InputError
from phasediv.io import protection
from phasediv.io.atomic import remove_drafts, require_writable
from phasediv.io.formats.common import quietly
from phasediv.pipeline.series.catalogue import Catalogue
from phasediv.pipeline.series.ledger import FOLDERS, Audit, Ledger

_STAGED, _WHOLE = ".replacement", ".replacing"
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)


@contextmanager
def claimed(
    ledger: Ledger, settings: Mapping[str, Any], catalogue: Catalogue, overwrite: bool
) -> Iterator[tuple[Ledger, Audit]]:
    """Give where to work, and what is done there. If the block ends well, that becomes the `ledger`."""
    _require_apart(ledger)
    require_writable([ledger.manifest, ledger.table, ledger.plot], overwrite=True)
    new = not ledger.folder.exists()
    ledger.folder.mkdir(parents=True, exist_ok=True)
    staged = replace(ledger, folder=ledger.folder / _STAGED)
    with ExitStack() as held:
        withdrawal = held.enter_context(ExitStack())  # It comes after the lock is let go.
        held.enter_context(_locked(ledger.folder))
        if new:
            withdrawal.callback(_withdraw, ledger)
        held.callback(_tidy, ledger, staged)
        _move_into_place(ledger)
        working, audit = _choose(ledger, staged, settings, catalogue, overwrite)
        for name in FOLDERS[: 1 + (working.image_format is not None)]:
            (working.folder / name).mkdir(exist_ok=True)
        yield working, audit
        if working == staged:
            staged.folder.rename(ledger.folder / _WHOLE)
            _move_into_place(ledger)


def _tidy(ledger: Ledger, staged: Ledger) -> None:
    for each, name in product((ledger, staged), ("", *FOLDERS)):
        remove_drafts(each.folder / name, locked=True)
    if not staged.parts():
        shutil.rmtree(staged.folder, ignore_errors=True)


def _withdraw(ledger: Ledger) -> None:
    """Take back a new folder in which nothing was finished."""
    if not ledger.parts():
        for path in (ledger.manifest, ledger.folder / ".lock"):
            path.unlink(missing_ok=True)
        for name in (*FOLDERS, ""):
            with suppress(OSError):
                (ledger.folder / name).rmdir()


def _choose(
    ledger: Ledger, staged: Ledger, settings: Mapping[str, Any], catalogue: Catalogue, overwrite: bool
) -> tuple[Ledger, Audit]:
    with suppress(InputError):  # It was begun with --overwrite, so it needs none to go on.
        return staged, staged.audit(settings, catalogue)
    results = ledger.results()
    if not overwrite and not ledger.is_series():
        require_writable([ledger.manifest, *results], overwrite=False)
    if results and not overwrite:
        return ledger, ledger.audit(settings, catalogue)
    shutil.rmtree(staged.folder, ignore_errors=True)
    working = staged if results else ledger
    return working, working.begin(settings, len(catalogue))


def _move_into_place(ledger: Ledger) -> None:
    """It can be stopped and taken up again: the manifest moves only once the old results are gone."""
    whole = replace(ledger, folder=ledger.folder / _WHOLE)
    if not whole.folder.exists():
        return
    if whole.manifest.exists():
        for path in ledger.results():
            path.unlink()
        whole.manifest.replace(ledger.manifest)
    for path in reversed(whole.results()):
        target = ledger.folder / path.relative_to(whole.folder)
        target.parent.mkdir(exist_ok=True)
        shutil.move(path, target)
    shutil.rmtree(whole.folder)
    with suppress(OSError):  # The old series may have had images, and this one none.
        (ledger.folder / "restored").rmdir()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    from filelock import FileLock, SoftFileLock, Timeout

    lock: Any = FileLock(folder / ".lock")
    try:
        try:
            with quietly():
                lock.acquire(blocking=False)
        except (NotImplementedError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_FLOCK:
                raise
            # Lustre and NFS can be mounted without flock. There a file's being is the lock.
            lock = SoftFileLock(folder / ".lock-file")
            lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"another phasediv batch is at work in {folder}; if none is, delete {lock.lock_file}"
        ) from None
    try:
        yield
    finally:
        lock.release()


def _require_apart(ledger: Ledger) -> None:
    ours = {(ledger.folder / name).resolve() for name in FOLDERS}
    inputs = protection.inputs()
    for folder in {path.parent for path in inputs} | {
        path.resolve().parent for path in inputs if path.is_symlink()
    }:
        if folder.resolve() in ours:
            raise InputError(f"{folder} holds inputs, and would be written to; choose another --output")
