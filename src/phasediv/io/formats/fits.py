"""FITS, through Astropy."""

import bz2
import gzip
import re
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from phasediv.errors import InputError
from phasediv.io.cube import Box, Cube, Fetch, Metadata, Wavelengths, make_cube
from phasediv.io.formats import fits_optics
from phasediv.io.formats.common import Entry, choose, mapped, quietly, read_through, require_size, verified

_STORED = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_AXIS_NAMES = {"WAVE": "band", "AWAV": "band", "TIME": "time", "UTC": "time", "STOK": "stokes"}
_UNPACKERS: dict[str | None, Any] = {"gzip": gzip.open, "bzip2": bz2.open}
_NOT_INHERITED = ("", "COMMENT", "HISTORY", "BSCALE", "BZERO", "BLANK", "CHECKSUM", "DATASUM")
_BLOCK_BYTES = 2**22


@contextmanager
def open_file(path: Path, pick: str | None) -> Iterator[Cube]:
    """Open the image HDU that `pick` names by number or by EXTNAME."""
    with path.open("rb") as stream:
        with quietly():
            hdus = fits.open(stream, memmap=False, lazy_load_hdus=False)
            cube = _cube(path, hdus, pick)
        with hdus:
            yield cube


def _cube(path: Path, hdus: Any, pick: str | None) -> Cube:
    packing = hdus.fileinfo(0)["file"].compression
    zipped = packing is not None
    if not zipped:
        # Astropy stops at the HDU in which a short file ends. A missing last padding does no harm.
        last = hdus[-1].fileinfo()
        packed = isinstance(hdus[-1], fits.CompImageHDU)
        require_size(path, last["datLoc"] + (last["datSpan"] - 2879 if packed else hdus[-1].size))
    hdu = hdus[_choose_hdu(path, hdus, pick)]
    header, shape = hdu.header, hdu.shape
    tiled = isinstance(hdu, fits.CompImageHDU)
    scaled = header.get("BSCALE", 1) != 1 or header.get("BZERO", 0) != 0 or "BLANK" in header
    if (
        scaled
        and not (tiled or zipped or "BLANK" in header)
        and (dtype := _physical_type(header)).kind == "u"
    ):
        stored = mapped(path, hdu.fileinfo()["datLoc"], shape, dtype.newbyteorder(">"))
        fetch = _unsigned(stored, dtype.type(header.get("BZERO", 0)))
    elif tiled or scaled or zipped:
        dtype, fetch = _sections(hdu)
    else:
        dtype = np.dtype(_STORED[header["BITPIX"]])
        fetch = mapped(path, hdu.fileinfo()["datLoc"], shape, dtype)
    names = [
        _AXIS_NAMES.get(str(header.get(f"CTYPE{n}", ""))[:4].upper(), "") for n in range(len(shape), 0, -1)
    ]
    cards = _with_inherited(header, hdus[0].header)
    mosaic = re.fullmatch("[RGBCMY]{4}", str(cards.get("BAYERPAT", "")).strip().upper())
    metadata = Metadata(
        "FITS",
        header=cards,
        wavelengths=lambda: _wavelengths(header, shape, names),
        stated=lambda: fits_optics.statements(cards),
        mosaic=mosaic[0] if mosaic else None,
    )
    if zipped or tiled or "DATASUM" in header:
        place = hdu.fileinfo()
        fetch = verified(fetch, lambda: _require_intact(path, packing, place))
    chunks = hdu.tile_shape if tiled else None
    return make_cube(str(path), shape, dtype, fetch, metadata, names=names, chunks=chunks)


def _with_inherited(header: Any, primary: Any) -> Any:
    """An extension with INHERIT has those of the primary header's keywords that it lacks."""
    cards = header.copy()
    if header.get("INHERIT") is True:
        for card in primary.copy(strip=True).cards:
            if card.keyword not in cards and card.keyword not in _NOT_INHERITED:
                cards.append(card)
    return cards


def _require_intact(path: Path, packing: str | None, place: dict[str, Any]) -> None:
    """Compare DATASUM, and a packed file's own checksum. Astropy would hold all the data, or not look."""
    if packing is not None and packing not in _UNPACKERS:
        return
    with _UNPACKERS.get(packing, open)(path, "rb") as stream:
        stream.seek(place["hdrLoc"])
        with quietly():  # The header as it is stored: for a tiled image, that of its table.
            header = fits.Header.fromstring(stream.read(place["datLoc"] - place["hdrLoc"]))
            stated = str(header.get("DATASUM", "")).strip()
        if stated.isdecimal() and int(stated):  # Writers leave it blank or 0 where they did not sum.
            total = 0
            for start in range(0, place["datSpan"], _BLOCK_BYTES):
                block = stream.read(min(_BLOCK_BYTES, place["datSpan"] - start))
                total += int(np.frombuffer(block + bytes(-len(block) % 4), ">u4").sum(dtype=np.uint64))
            if (total - int(stated)) % (2**32 - 1):  # The sum is in ones' complement.
                raise InputError(
                    f"{path} is damaged: its data do not add up to its DATASUM. If they were changed on "
                    "purpose, remove that keyword"
                )
        if packing is not None:
            read_through(stream)


def _choose_hdu(path: Path, hdus: Any, pick: str | None) -> int:
    images = {str(number): hdu for number, hdu in enumerate(hdus) if hdu.is_image and prod(hdu.shape or [0])}
    named = [key for key, hdu in images.items() if pick is not None and hdu.name.upper() == pick.upper()]
    if len(named) > 1:
        raise InputError(
            f"{path} has {len(named)} extensions named {pick}; pick one by number: {', '.join(named)}"
        )
    entries = {key: Entry(hdu.shape, "f") for key, hdu in images.items()}
    return int(choose(path, entries, named[0] if named else pick))


def _unsigned(stored: Fetch, zero: Any) -> Fetch:
    """What most cameras write: adding BZERO flips the top bit, in one pass where Astropy makes several."""
    return lambda box: np.asarray(stored(box) ^ zero)


def _sections(hdu: Any) -> tuple[np.dtype[Any], Fetch]:
    """Read through Astropy, which unpacks and applies BSCALE, BZERO and BLANK."""
    header, shape = hdu.header, hdu.shape
    dtype = _physical_type(header)
    # Astropy leaves BLANK in place where the values come out as integers (unsigned data).
    blank = header["BLANK"] + header.get("BZERO", 0) if "BLANK" in header and dtype.kind != "f" else None
    if blank is not None:
        dtype = np.promote_types(dtype, np.float32)

    def fetch(box: Box) -> NDArray[Any]:
        if isinstance(hdu, fits.CompImageHDU):
            values = hdu.section[box]
        else:
            values = _read_runs(hdu.section, shape, box)
        if blank is not None and values.dtype.kind != "f":
            values = np.where(values == blank, np.nan, values.astype(dtype))
        return np.asarray(values)

    return dtype, fetch


def _physical_type(header: Any) -> np.dtype[Any]:
    """The type that Astropy's values will have; its own `dtype` ignores the scaling of tiled images."""
    stored, zero = np.dtype(_STORED[header["BITPIX"]]), header.get("BZERO", 0)
    if header.get("BSCALE", 1) == 1 and stored.kind != "f":
        other = np.dtype(f"{'u' if stored.kind == 'i' else 'i'}{stored.itemsize}")
        if zero == np.iinfo(other).min - np.iinfo(stored).min:
            return other
        if zero == 0:
            return stored
    return np.promote_types(stored, np.float32)


def _read_runs(section: Any, shape: tuple[int, ...], box: Box) -> Any:
    """Read whole rows: Astropy makes one read of each unbroken run, and a call for every broken one."""
    partial = [index for index, part in enumerate(box[:-1]) if part != slice(0, shape[index])]
    depth = partial[-1] if partial else 0
    lengths = [part.stop - part.start for part in box[: depth + 1]]
    runs = [
        section[(*(part.start + step for part, step in zip(box, index, strict=False)), box[depth])]
        for index in np.ndindex(*lengths[:-1])
    ]
    whole = (runs[0] if len(runs) == 1 else np.stack(runs)).reshape(*lengths, *shape[depth + 1 :])
    return whole if len(shape) == 1 else whole[..., box[-1]]


def _wavelengths(header: Any, shape: tuple[int, ...], names: list[str]) -> Wavelengths | None:
    if "band" not in names:
        return None
    from astropy import units, wcs

    position = names.index("band")
    number = len(shape) - position
    if str(header[f"CTYPE{number}"]).endswith("-TAB"):
        return None
    with quietly():
        spectral = wcs.WCS(header).sub([number])
        values = spectral.wcs_pix2world(np.arange(shape[position]), 0)[0]
        unit = units.Unit(header.get(f"CUNIT{number}", ""), parse_strict="silent")
    if "CUNIT" + str(number) not in header:
        return Wavelengths(values, "")
    # WCSLIB answers in metres.
    unit = unit if unit.is_equivalent(units.m) else units.m
    return Wavelengths(values * units.m.to(unit), str(unit))
