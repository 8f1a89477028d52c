"""How one kernel body suits both devices: it works on a tile of neighbouring pixels.

A GPU thread's tile is one pixel, so that a warp's accesses are coalesced and the sums stay in registers.
On the CPU a tile is hundreds of pixels, and the loop along it becomes vector instructions.
"""

from phasediv.device import Static, formula

CPU_TILE = 256


def tiling(gpu: bool, pixels: int, work: int = 1) -> tuple[int, Static]:
    """The number of tiles that cover some pixels, and their width."""
    width = 1 if gpu else CPU_TILE * work
    return -(-pixels // width), Static(width)


@formula
def tile_length(tile: int, width: int, pixels: int) -> int:
    """The pixels in a tile, of which only the last can be short."""
    return 1 if width == 1 else min(width, pixels - tile * width)
