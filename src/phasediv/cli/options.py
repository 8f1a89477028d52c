"""The groups of options that commands share. Nothing heavy is imported here, so --help is instant.

Values stay text: the same code reads them as reads an instrument file.
"""

from argparse import ArgumentParser
from pathlib import Path

FILE_HELP = (
    "FITS, TIFF, MATLAB, HDF5, ENVI, NumPy, PNG, SER, ND2, CZI, LIF, MRC, DeltaVision or OME-Zarr; "
    "data.mat:name or data.fits:2 picks one array; "
    "a folder or a quoted pattern is a stack of frames"
)


def add_images(parser: ArgumentParser) -> None:
    """The files, their axes and the region."""
    parser.usage = "%(prog)s FILE [FILE ...] [options]"
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help=f"one a channel, or one with all. {FILE_HELP}"
    )
    add = parser.add_argument_group("images").add_argument
    add(
        "--channel-axis",
        metavar="AXIS",
        help="the axis of the channels: a number from 0, last, or a name such as z",
    )
    add("--frame-axis", metavar="AXIS", help="the axis of the frames, where it is not evident")
    add(
        "--select",
        action="append",
        default=[],
        metavar="AXIS=INDEX",
        help="keep one index of an axis, counted from 0, as in channel=1 or time=0; repeat it for more",
    )
    add("--region", metavar="ROWS,COLUMNS", help="the part to use, counted from 0: 348:604,348:604")
    add("--average", action="store_true", help="average each channel's repeated frames")


def add_optics(parser: ArgumentParser) -> None:
    """The instrument's dimensions and its pupil."""
    add = parser.add_argument_group(
        "optics",
        "Give --wavelength and --pixel with --diameter (telescope), --na (microscope) or --f-number\n"
        "(camera); or just --sampling. Lengths and angles need their units. What you leave out is\n"
        "taken from the images' files, where they state it.",
    ).add_argument
    add("--wavelength", metavar="LENGTH", help="such as 525nm, 0.525um or 5250A")
    add(
        "--pixel",
        metavar="SIZE",
        help="0.055arcsec or 55mas on the sky, 130nm in the sample, 5.5um on a camera",
    )
    add("--diameter", metavar="LENGTH", help="of a telescope's aperture, such as 1m")
    add("--focal-length", metavar="LENGTH", help="of a telescope, where --pixel or the defocus is a length")
    add("--f-number", metavar="NUMBER", help="at the detector")
    add("--na", metavar="NUMBER", help="a microscope's numerical aperture")
    add("--index", metavar="NUMBER", help="refractive index of the immersion medium (default: 1)")
    add("--sample-index", metavar="NUMBER", help="refractive index around the source (default: --index)")
    add("--depth", metavar="LENGTH", help="of the source below the coverslip, whose aberration is then known")
    add(
        "--vectorial",
        metavar="yes|no",
        help="allow for polarisation (default: if --na is above half --index)",
    )
    add("--magnification", metavar="NUMBER", help="of a microscope, where --pixel is the camera's own")
    add("--sampling", metavar="NUMBER", help="pixels per lambda/D; 2 is Nyquist")
    add("--obscuration", metavar="FRACTION", help="central obscuration, as a fraction of the diameter")
    add("--spiders", metavar="COUNT", help="number of evenly spaced vanes")
    add("--spider-width", metavar="FRACTION", help="width of a vane, as a fraction of the diameter")
    add("--rotation", metavar="ANGLE", help="of the spiders and the pupil map, such as 30deg")
    add("--pupil", metavar="FILE", help="a square map of the pupil's amplitude that spans the diameter")
    add("--band", metavar="WIDTH", help='the width of a flat band, 40nm, or weights, "500nm: 1, 550nm: 2"')


def add_diversity(parser: ArgumentParser) -> None:
    """The known phase of each channel, and the instrument file that may hold it."""
    parser.add_argument(
        "--instrument",
        type=Path,
        metavar="FILE",
        help='optics, diversity and calibration in TOML, as in wavelength = "525 nm", or the instrument.toml '
        "of an earlier solve, to start from what it found; flags override it",
    )
    add = parser.add_argument_group(
        "diversity", "Reversing the sign of a defocus negates every even mode, and fits just as well."
    ).add_argument
    add(
        "--defocus",
        "--diversity",
        metavar="LIST",
        help='an entry a channel: "0, 1 wave pv"; distances, "-2um, 0, 2um"; radians RMS of Noll 4, '
        '"-1.5, 0, 1.5"; Noll modes, "0, {4: -1.364, 5: -2.411}"; or phase maps in radians, "0, map.fits"',
    )
    add("--focus-step", metavar="LENGTH", help="instead of --defocus: the step between the planes of a stack")
    add("--focus-plane", metavar="NUMBER", help="the plane in focus, counted from 0 (default: the middle)")


def add_calibration(parser: ArgumentParser) -> None:
    """Dark, flat, bad pixels and saturation."""
    add = parser.add_argument_group(
        "calibration",
        "Each file is a frame or a stack to average. Give it once for all channels, or once for each.",
    ).add_argument
    add("--dark", action="append", metavar="FILE", help="subtracted from the images")
    add("--flat", action="append", metavar="FILE", help="the images are divided by it, scaled to a mean of 1")
    add(
        "--flat-dark",
        action="append",
        metavar="FILE",
        help="subtracted from the flat, or none (default: --dark, if the flat is seen to hold it)",
    )
    add("--mask", action="append", metavar="FILE", help="bad pixels: any value but 0 leaves a pixel out")
    add("--saturation", metavar="COUNTS", help="raw counts at which a pixel is left out (default: detected)")


def add_fit(parser: ArgumentParser) -> None:
    """What is fitted."""
    add = parser.add_argument_group("fit").add_argument
    add(
        "--modes",
        default="21",
        help="the last Noll index (default: 21), a list as in 4-11,22, kl44 for 44 Karhunen-Loeve modes, "
        "a file of your own maps, or a segmented mirror: segments=2 for two rings of hexagons, "
        "segments=FILE for your own masks, and pistons= in their place to leave out tip and tilt",
    )
    add(
        "--scene",
        choices=("extended", "point", "points"),
        default="extended",
        help="point: the brightest star or bead; points: all of them",
    )
    add(
        "--map-size",
        type=int,
        metavar="POINTS",
        help="with --scene point: fit a map of the wavefront, up to 128 across",
    )
    add("--burst", action="store_true", help="the frames share one scene, and each has its own wavefront")
    add("--aligned", action="store_true", help="the channels share position and gain; do not fit them")
    add(
        "--fixed",
        metavar="TERMS",
        help="terms of the instrument to hold at their stated values, as in sampling,warp; or all, or none "
        "(default: each is fitted if the data ask for it)",
    )
    add("--fit-defocus-scale", action="store_true", help="always fit a factor on the diversity")
    add("--fit-amplitude", action="store_true", help="always fit the pupil's illumination, and write its map")
    add(
        "--start", metavar="RESULT", help="start from the wavefront in an earlier output folder or result.npz"
    )
    add(
        "--source-diameter",
        metavar="SIZE",
        help="stated size of a point source: pixels, or a size such as 100nm",
    )
    add(
        "--camera",
        action="append",
        nargs="+",
        default=[],
        metavar=("INSTRUMENT", "FILE"),
        help="a further camera of a burst: a TOML file with its wavelength and defocus, then its images",
    )
    add(
        "--states",
        metavar="STATES",
        help="of a filter before each --camera, which each get an image: how many it steps through, one a "
        "frame; or the state of each frame, as in 0,0,1,1 or in a text file",
    )


def add_patches(parser: ArgumentParser) -> None:
    """A wide field in patches."""
    add = parser.add_argument_group("wide field").add_argument
    add(
        "--patch",
        type=int,
        metavar="PIXELS",
        help="solve overlapping patches of this side, and blend a mosaic",
    )
    add("--overlap", metavar="FRACTION", help="of a patch with the next, at least (default: 0.3)")
    add("--shared", action="store_true", help="fit one wavefront to all patches, as for a fixed instrument")


def add_device(parser: ArgumentParser, memory: str | None = None) -> None:
    """Where to compute and, given its help text, --memory."""
    add = parser.add_argument_group("device").add_argument
    add(
        "--device",
        choices=("auto", "cpu", "gpu"),
        default="auto",
        help="auto takes a usable GPU, or else the CPU",
    )
    if memory:
        add("--memory", metavar="SIZE", help=memory)


def add_output(parser: ArgumentParser, default: str, resumed: bool = False) -> None:
    """The folder of results, and how they are expressed. Work in one that is `resumed` goes on by default."""
    usual = default if resumed else f"a new folder, {default}; with --json, nowhere"
    replacing = (
        "begin again, and replace what is there once done"
        if resumed
        else "replace files that are already there"
    )
    add = parser.add_argument_group("output").add_argument
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FOLDER",
        help=f"where to write (default: {usual})",
    )
    add("--overwrite", action="store_true", help=replacing)
    add("--format", choices=("fits", "tiff"), help="of the images (default: FITS for FITS, otherwise TIFF)")
    add(
        "--order",
        type=str.lower,
        choices=("noll", "ansi", "fringe"),
        help="Zernike numbering (default: noll)",
    )
    add("--unit", default="rad", help="of the coefficients: rad (default), waves, nm or um")
    add("--json", action="store_true", help="print one JSON object in place of the table")
