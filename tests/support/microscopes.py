"""The least that microscopes' and cameras' files hold, written from (channel, z, row, column) uint16 stacks.

Each states 130 nm pixels, 300 nm steps and, as far as its format can, `WAVELENGTHS`, NA 0.85 and air.
"""

import struct
from pathlib import Path

import numpy as np

WAVELENGTHS = (520, 610)  # nm


def _variant(name, value):
    """An entry of Nikon's metadata."""
    label = f"{name}\0".encode("utf-16-le")
    if isinstance(value, dict):
        items = b"".join(_variant(*item) for item in value.items())
        kind, body = (
            11,
            struct.pack("<IQ", len(value), 14 + len(label) + len(items)) + items + bytes(8 * len(value)),
        )
    elif isinstance(value, str):
        kind, body = 8, f"{value}\0".encode("utf-16-le")
    else:
        kind, code = {bool: (1, "<?"), int: (3, "<I"), float: (6, "<d")}[type(value)]
        body = struct.pack(code, value)
    return bytes([kind, len(label) // 2]) + label + body


def write_nd2(path, stack, positions=(), recorded=None):
    """With named `positions`, the stack has a first axis for them."""
    channels, planes, rows, columns = stack.shape[-4:]
    frames = np.moveaxis(stack, -4, -1).reshape(-1, rows, columns, channels)[:recorded]
    sizes = {"uiWidth": columns, "uiWidthBytes": 2 * columns * channels, "uiHeight": rows, "uiComp": channels}
    attributes = sizes | {"uiBpcInMemory": 16, "uiBpcSignificant": 16, "uiSequenceCount": len(frames)}
    spectra = [{"pPoint": {"Point0": {"dWavelength": float(each)}}} for each in WAVELENGTHS[:channels]]
    probes = {f"a{n}": {"pFluorescentProbe": {"m_EmissionSpectrum": each}} for n, each in enumerate(spectra)}
    picture = {"bCalibrated": True, "dCalibration": 0.13, "dObjectiveNA": 0.85, "dRefractIndex1": 1.0}
    picture["sPicturePlanes"] = {"uiCount": channels, "sPlaneNew": probes}
    loop = {"eType": 4, "uLoopPars": {"uiCount": planes, "dZStep": 0.3}}
    if positions:
        points = {f"i{n}": {"dPosName": name} for n, name in enumerate(positions)}
        loop = {"eType": 2, "uLoopPars": {"Points": points}, "ppNextLevelEx": {"i0": loop}}
    chunks = {
        b"ImageAttributesLV!": _variant("SLxImageAttributes", attributes),
        b"ImageMetadataSeqLV|0!": _variant("SLxPictureMetadata", picture),
        b"ImageMetadataLV!": _variant("SLxExperiment", loop),
    } | {b"ImageDataSeq|%d!" % n: bytes(8) + frame.tobytes() for n, frame in enumerate(frames)}
    with Path(path).open("wb") as file:

        def chunk(name, data):
            start = file.tell()
            file.write(struct.pack("<IIQ", 0x0ABECEDA, len(name), len(data)) + name + data)
            return start

        chunk(b"ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0"))
        places = [
            name + struct.pack("<QQ", chunk(name.ljust(4072, b"\0"), data), len(data))
            for name, data in chunks.items()
        ]
        ending = b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", file.tell())
        chunk(b"ND2 FILEMAP SIGNATURE NAME 0001!", b"".join(places) + ending)


def write_czi(path, stack, scenes=1, without=()):
    """Each further scene holds the stack plus its number."""
    from pylibCZIrw import czi

    with czi.create_czi(str(path)) as file:
        for scene, c, z in np.ndindex(scenes, *stack.shape[:2]):
            if (c, z) not in without:
                plane = (stack[c, z] + scene)[..., None]
                file.write(plane, (5000 * scene, 7), {"C": c, "Z": z}, scene=scene)
        file.write_metadata(scale_x=130e-9, scale_y=130e-9, scale_z=300e-9)


def write_lif(path, stack, names=("bead",)):
    """Each further image holds the stack plus its number."""
    steps = {1: (3, 130e-9), 2: (2, 130e-9), 3: (1, 300e-9)}  # By DimID: the axis, and metres.
    stack = np.ascontiguousarray(stack)
    dimensions = "".join(
        f'<DimensionDescription DimID="{number}" NumberOfElements="{stack.shape[axis]}" Origin="0" Unit="m" '
        f'Length="{step * (stack.shape[axis] - 1)}" BytesInc="{stack.strides[axis]}" BitInc="0"/>'
        for number, (axis, step) in steps.items()
    )
    channels = "".join(
        '<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" NameOfMeasuredQuantity="" Min="0" '
        f'Max="65535" Unit="" LUTName="Gray" IsLUTInverted="0" BytesInc="{n * stack[0].nbytes}" BitInc="0"/>'
        for n in range(len(stack))
    )
    filters = "".join(
        f'<WideFieldChannelInfo EmissionWavelength="{nm}"/>' for nm in WAVELENGTHS[: len(stack)]
    )
    images = "".join(
        f'<Element Name="{name}"><Data><Image><ImageDescription><Channels>{channels}</Channels><Dimensions>'
        f'{dimensions}</Dimensions></ImageDescription><Attachment Name="HardwareSetting">'
        f'<ATLCameraSettingDefinition NumericalAperture="0.85" RefractionIndex="1">{filters}'
        "</ATLCameraSettingDefinition></Attachment></Image></Data>"
        f'<Memory Size="{stack.nbytes}" MemoryBlockID="M{n}"/></Element>'
        for n, name in enumerate(names)
    )
    xml = (
        f'<LMSDataContainerHeader Version="2"><Element Name="project"><Children>{images}</Children></Element>'
    )
    xml += "</LMSDataContainerHeader>"
    with Path(path).open("wb") as file:
        file.write(struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le"))
        for n in range(len(names)):
            file.write(
                struct.pack("<IIBQBI", 0x70, 18, 0x2A, stack.nbytes, 0x2A, 2) + f"M{n}".encode("utf-16-le")
            )
            file.write((stack + n).tobytes())


def write_dv(path, stack):
    channels, planes, rows, columns = stack.shape
    header = bytearray(1024)
    struct.pack_into("<4i", header, 0, columns, rows, channels * planes, 6)
    struct.pack_into("<3f", header, 40, 0.13, 0.13, 0.3)
    struct.pack_into("<H", header, 96, 0xC0A0)
    struct.pack_into("<h", header, 180, 1)
    struct.pack_into("<3h", header, 196, channels, *WAVELENGTHS)
    with Path(path).open("wb") as file:
        file.write(header + stack.tobytes())


def write_mrc(path, stack):
    """Its first channel."""
    import mrcfile

    mrcfile.write(path, stack[0], voxel_size=(1300, 1300, 3000))


def write_zarr(path, stack, version=2, inside="", chunks=(1, 1, 8, 8)):
    import zarr

    group = zarr.open_group(path, path=inside, mode="a", zarr_format=version)
    group.create_array("s0", data=stack, chunks=chunks)
    group.create_array("s1", data=stack[..., ::2, ::2].copy())
    axes = [{"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    levels = [
        {"path": f"s{n}", "coordinateTransformations": [{"type": "scale", "scale": [1, 0.3, size, size]}]}
        for n, size in enumerate((0.13, 0.26))
    ]
    described = {"multiscales": [{"axes": axes, "datasets": levels}]}
    group.attrs.update(described if version == 2 else {"ome": described})


def write_ome_tiff(path, stack):
    import tifffile

    channels, planes, rows, columns = stack.shape
    listed = "".join(
        f'<Channel ID="Channel:0:{n}" SamplesPerPixel="1" EmissionWavelength="{nm}"/>'
        for n, nm in enumerate(WAVELENGTHS[:channels])
    )
    description = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Instrument '
        'ID="Instrument:0"><Objective ID="Objective:0" LensNA="1.4" Immersion="Oil"/><Objective '
        'ID="Objective:1" LensNA="0.85" Immersion="Air"/></Instrument><Image ID="Image:0"><ObjectiveSettings '
        f'ID="Objective:1"/><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="{columns}" '
        f'SizeY="{rows}" SizeZ="{planes}" SizeC="{channels}" SizeT="1" PhysicalSizeX="0.13" '
        f'PhysicalSizeY="0.13" PhysicalSizeZ="300" PhysicalSizeZUnit="nm">{listed}<TiffData/></Pixels>'
        "</Image></OME>"
    )
    tifffile.imwrite(path, stack, photometric="minisblack", description=description, metadata=None)


def write_ser(path, frames, colour=0, flag=0):
    """(frame, row, column[, colour]) in the byte order that the array has."""
    sizes = (frames.shape[2], frames.shape[1], 8 * frames.itemsize, len(frames))
    with Path(path).open("wb") as file:
        file.write(struct.pack("<14s7i136x", b"LUCAM-RECORDER", 0, colour, flag, *sizes) + frames.tobytes())
        file.write(bytes(8 * len(frames)))  # time stamps
