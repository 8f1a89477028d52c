"""Takes chunks of a series from their files to the ledger: the same in this process and on a cluster.

Several threads each read, solve and write a chunk. Only one solves at a time, so while it does, the
others read the next chunks and write the last.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from phasediv.device import Array, resolve_device
from phasediv.device.cpu import cores
from phasediv.errors import InputError
from phasediv.io import keywords
from phasediv.io.atomic import Content, write_files
from phasediv.io.images import write_image
from phasediv.io.instrument import FILE_KEYS
from phasediv.io.reading import find_sources
from phasediv.io.result_file import write_result
from phasediv.pipeline.cameras import Schedule, restored_cameras
from phasediv.pipeline.series.catalogue import Item
from phasediv.pipeline.series.ledger import CONTENTS, Ledger, contents_of
from phasediv.pipeline.series.reader import Chunk, Reader, Recipe, time_of
from phasediv.pipeline.series.stamps import digest, stamp_of
from phasediv.pipeline.solving import solve_as_asked
from phasediv.solver.result import Result

THREADS = {"cpu": 3, "gpu": 8}
# Pixel values in a chunk: enough to fill the device, and little to lose to a kill.
_GPU_VALUES, _FIELD_VALUES, _VALUES_A_CORE = 2**26, 2**24, 2**19
_BYTES_A_VALUE = 12  # the images, the residuals and the restored image


@dataclass(frozen=True)
class Job:
    """All that a worker needs, besides the items. `fit` holds the solver's options."""

    recipe: Recipe
    ledger: Ledger
    burst: bool
    fit: Mapping[str, Any]
    device: str = "auto"
    memory: int | None = None
    further: tuple[tuple[Recipe, Schedule], ...] = ()

    def settings(self) -> dict[str, Any]:
        """What the results depend on. The device and the memory are not among it."""
        cameras = [_settings_of(recipe) | {"schedule": repr(schedule)} for recipe, schedule in self.further]
        return {
            **_settings_of(self.recipe),
            **{f"camera {number}": settings for number, settings in enumerate(cameras, 2)},
            "burst": self.burst,
            **self.fit,
            "images": self.ledger.image_format,
        }


def _settings_of(recipe: Recipe) -> dict[str, Any]:
    model = recipe.model
    calibration = model.request.settings
    phases = [phase | {"label": None} for phase in model.diversity.to_dict()["channels"]]
    names = {key: calibration.get(key, []) for key in FILE_KEYS}
    stamps = {
        name: stamp_of(find_sources(name)) for each in names.values() for name in each if name != "none"
    }
    return {
        **model.optics.to_dict(),
        "diversity": phases,
        "region": [(span.start, span.stop) for span in model.region],
        "channel_axis": recipe.layout.channel_axis,
        "frame_axis": recipe.layout.frame_axis,
        "saturation": model.saturation,
        **{
            key: [
                f"{Path(name).name} {stamps[name].listing.hex()}" if name in stamps else name for name in each
            ]
            for key, each in names.items()
        },
        CONTENTS: digest(
            [stamps[name].contents for each in names.values() for name in each if name in stamps]
        ).hex(),
        "select": list(recipe.layout.select) or None,
        "average": recipe.average,
    }


class Outcome(NamedTuple):
    """Of one chunk."""

    solved: int
    failures: dict[int, str]


class Worker:
    """One process's share of a job."""

    def __init__(self, job: Job) -> None:
        if not job.ledger.manifest.exists():
            raise InputError(
                f"a worker cannot see {job.ledger.folder}; all need the same files at the same paths"
            )
        self._job, self._device = job, resolve_device(job.device)
        self._readers = [
            Reader(each, self._device) for each in (job.recipe, *(each for each, _ in job.further))
        ]
        # Two fields are cut or blended, which takes about as long, while a third's patches are fitted.
        self._solving = threading.Semaphore(3 if "patch" in job.fit else 1)

    @property
    def threads(self) -> int:
        return THREADS[self._device.name]

    def appetite(self) -> int:
        """The pixel values that a chunk should hold."""
        values = _GPU_VALUES if self._device.name == "gpu" else _VALUES_A_CORE * cores()
        if "patch" in self._job.fit:  # Fields are solved one by one.
            values = min(values, _FIELD_VALUES)
        memory = self._job.memory or self._device.free_memory() // 2
        return min(values, memory // (2 * self.threads * _BYTES_A_VALUE))

    def close(self) -> None:
        for reader in self._readers:
            reader.close()

    def __call__(self, items: Sequence[Item]) -> Outcome:
        with self._device.stream():
            chunk = self._read(items)
            solved, failures = list(self._solved(chunk)) if chunk.items else [], chunk.failures
            del chunk  # Its images need not wait for the disk.
        for some, result in solved:
            self._write(some, result)
        return Outcome(len(items) - len(failures), failures)

    def _read(self, items: Sequence[Item]) -> Chunk:
        """An item needs the frames of all its cameras."""
        first, further = self._readers[0].read(items), list[Chunk]()
        for camera, reader in enumerate(self._readers[1:] if first.items else ()):
            further.append(reader.read([item.further[camera] for item in first.items]))
        if not (failures := {number: why for each in further for number, why in each.failures.items()}):
            return first._replace(further=tuple(further))
        rest = [item for item in first.items if item.number not in failures]
        chunk = self._read(rest) if rest else Chunk([], None, [], {})
        return chunk._replace(failures=first.failures | failures | chunk.failures)

    def _solved(self, chunk: Chunk, whole: bool = True) -> Iterator[tuple[Chunk, Result]]:
        """Items that the solver refuses, as for one image given twice, are found by halving, and skipped."""
        try:
            result = self._solve([each.images for each in (chunk, *chunk.further)])
        except InputError as error:
            reason = str(error)
        else:
            yield chunk.part(None), self._fetched(result)
            return
        if whole:  # If blank images are refused too, the fault is the job's.
            cameras = (each.images for each in (chunk, *chunk.further))
            self._solve([self._device.zeros(images[:1].shape, images.dtype) for images in cameras])
        if len(chunk.items) == 1:
            chunk.failures[chunk.items[0].number] = f"{chunk.items[0].subject}: {reason}"
            return
        middle = len(chunk.items) // 2
        for half in (slice(middle), slice(middle, None)):
            yield from self._solved(chunk.part(half), whole=False)

    def _solve(self, seen: Sequence[Array]) -> Result:
        job, model, images = self._job, self._job.recipe.model, seen[0]
        cameras = [
            camera
            for (recipe, schedule), own in zip(job.further, seen[1:], strict=True)
            for camera in schedule.cameras(own, recipe.model, images.shape[1])
        ]
        with self._solving:
            result = solve_as_asked(
                images if job.burst else images[:, 0],
                model.optics,
                model.diversity,
                burst=job.burst,
                device=self._device.name,
                image=job.ledger.image_format is not None,
                memory=None if job.memory is None else job.memory // 2,
                **job.fit,
                **({"cameras": cameras} if cameras else {}),
            )
            return replace(result, residuals=None)

    def _fetched(self, result: Result) -> Result:
        if self._device.name == "gpu" and result.image is not None:
            image = self._device.pinned(result.image.shape, result.image.dtype)
            self._device.copy_into(image, result.image)
            self._device.synchronize()
            result = replace(result, image=image)
        return result.to_host()

    def _write(self, chunk: Chunk, result: Result) -> None:
        ledger, items = self._job.ledger, chunk.items
        files: dict[Path, Content] = {}
        for _, run in groupby(range(len(items)), lambda place: items[place].number - place):
            places = list(run)
            span = slice(places[0], places[-1] + 1)
            record = {
                "items": [item.number for item in items[span]],
                "times": list(map(time_of, items[span], chunk.placements[span], strict=True)),
                CONTENTS: contents_of(items[span]),
            }
            part = replace(result[span], image=None, camera_images=(), settings={**result.settings, **record})
            files[ledger.part(items[span])] = partial(write_result, result=part)
        if ledger.image_format is not None:  # After the parts: see the ledger.
            files |= self._images(chunk, result, ledger.image_format)
        try:
            write_files(files, overwrite=True, tidy=False)  # The claim tidies, once.
        except InputError as error:
            raise InputError(f"{error}; what is finished is kept, and the same command resumes") from error

    def _images(self, chunk: Chunk, result: Result, image_format: str) -> dict[Path, Content]:
        job, files, count = self._job, dict[Path, Content](), len(chunk.items)
        recipes, schedules = (
            [job.recipe, *(each for each, _ in job.further)],
            [each for _, each in job.further],
        )
        restored: list[tuple[Any, slice | None, list[str]]] = [(result.image, None, [])]
        restored += restored_cameras(result.camera_images, schedules, chunk.items[0].frames)
        verdicts = keywords.verdicts(result, count)
        for camera, (own, (images, share, notes)) in enumerate(
            zip((chunk, *chunk.further), restored, strict=True)
        ):
            optics, sound = recipes[camera].model.optics, keywords.image_verdicts(result, count, share)
            light, grid = keywords.light(optics), keywords.image_grid(optics)
            for place, item in enumerate(own.items):
                files[job.ledger.images_of(item.number)[camera]] = partial(
                    write_image,
                    image=images[place],
                    image_format=image_format,
                    placement=own.placements[place],
                    grid=grid,
                    keywords=[*verdicts[place], sound[place], *light],
                    notes=[
                        f"phasediv: {item.subject}, frame {item.pieces[0].start}",
                        "Restored image",
                        *notes,
                    ],
                )
        return files
