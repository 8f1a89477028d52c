"""What OME's XML says about an image's optics. It describes OME-TIFF files, and some OME-Zarr stores."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from phasediv.io.cube import Statement
from phasediv.io.formats.common import immersion

_SIZES = {"PhysicalSizeX": "pixel", "PhysicalSizeY": "pixel", "PhysicalSizeZ": "focus_step"}


def image_of(root: Element, number: int) -> Element:
    """The image of a series, or an empty one if the XML has too few."""
    return [*root.findall("{*}Image")[number : number + 1], Element("Image")][0]


def statements(root: Element, number: int) -> Iterator[Statement]:
    image = image_of(root, number)
    for pixels in image.findall("{*}Pixels"):
        for name, key in _SIZES.items():
            size, unit = pixels.get(name), pixels.get(f"{name}Unit")
            if size is not None and (
                unit or size not in ("1", "1.0")
            ):  # A bare 1 is what writers default to.
                yield Statement(key, f"{size} {unit or 'um'}", f"OME {name}")
        for index, channel in enumerate(pixels.findall("{*}Channel")):
            wavelength = f"{channel.get('EmissionWavelength')} {channel.get('EmissionWavelengthUnit', 'nm')}"
            yield Statement("wavelength", wavelength, "OME EmissionWavelength", index)
    settings = next(image.iterfind("{*}ObjectiveSettings"), Element("ObjectiveSettings"))
    objectives = root.findall("{*}Instrument/{*}Objective")
    used = [each for each in objectives if len(objectives) == 1 or each.get("ID") == settings.get("ID")]
    objective = next(iter(used), Element("Objective"))
    yield Statement("na", objective.get("LensNA", ""), "OME LensNA")
    if index_given := settings.get("RefractiveIndex"):
        yield Statement("index", index_given, "OME RefractiveIndex")
    else:
        yield immersion(settings.get("Medium") or objective.get("Immersion", ""), "OME")
