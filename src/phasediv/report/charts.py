"""The charts of a result, each drawn on Matplotlib axes that the caller provides."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator

from phasediv.optics import mtf
from phasediv.report.summary import Summary

INK, MUTED, RULE = "#1b2430", "#64707f", "#e3e7ec"
BLUE, ORANGE, GREEN, RED = "#2f6fb7", "#e08a1e", "#1c7c4a", "#b93a2e"
_MAX_FRAMES_SHOWN = 48
_MTF_SIZE = 64


def style(axes: Axes, x_label: str, y_label: str) -> None:
    """The plain look of every chart. It is set on the axes, which leaves the user's rcParams alone."""
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(MUTED)
    axes.tick_params(colors=MUTED, labelsize=9, length=0, pad=5)
    axes.grid(axis="y", color=RULE, linewidth=0.8)
    axes.set_axisbelow(True)
    axes.set_xlabel(x_label, color=MUTED, fontsize=9.5, parse_math=False)
    axes.set_ylabel(y_label, color=MUTED, fontsize=9.5, parse_math=False)


def coefficient_chart(axes: Axes, summary: Summary) -> None:
    """A bar a mode with its error bar, and the truth or each frame's value as dots."""
    table, values = summary.table, summary.values
    places = np.arange(len(values))
    # One collection draws far faster than a patch a bar.
    bars = [[(x - 0.36, 0), (x - 0.36, y), (x + 0.36, y), (x + 0.36, 0)] for x, y in enumerate(values)]
    label = "mean of the frames" if summary.frames else "found"
    axes.add_collection(PolyCollection(bars, facecolors=BLUE, linewidths=0, label=label))
    axes.vlines(places, values - summary.errors, values + summary.errors, color=INK, linewidth=1.3, zorder=4)
    axes.axhline(0, color=MUTED, linewidth=0.8)
    if summary.frames:
        frames = table.coefficients[:: -(-summary.frames // _MAX_FRAMES_SHOWN)]
        dots = (np.tile(places, len(frames)), frames.ravel())
        axes.plot(*dots, ".", color=ORANGE, markersize=3.5, alpha=0.7, markeredgewidth=0, label="each frame")
    if summary.truth is not None:
        axes.plot(
            places,
            np.atleast_2d(summary.truth).mean(axis=0),
            "o",
            color=ORANGE,
            markersize=5,
            markeredgewidth=0,
            zorder=3,
            label="true",
        )
    if summary.frames or summary.truth is not None:
        axes.legend(
            frameon=False, fontsize=9, labelcolor=MUTED, ncols=2, loc="lower right", bbox_to_anchor=(1, 1.08)
        )
    step = -(-len(places) // 22)
    axes.set_xticks(places[::step], [str(index) for index in table.indices[::step]])
    axes.set_xlim(-0.7, len(places) - 0.3)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    style(axes, f"{table.order_name} index" if table.noll else f"{table.order_name} mode", table.measure)
    axes.spines["bottom"].set_visible(False)


def mtf_chart(axes: Axes, summary: Summary) -> None:
    """The MTF averaged over direction, with its range, beside that of flawless optics."""
    optics, (coefficients, basis) = summary.found_optics, summary.first_wavefront
    found, flawless = mtf(optics, coefficients, modes=basis, size=_MTF_SIZE), mtf(optics, size=_MTF_SIZE)
    half = _MTF_SIZE // 2
    radius = np.hypot(*(np.indices(found.shape) - half))
    rings = [radius.round() == ring for ring in range(half + 1)]
    frequency = [radius[ring].mean() / half for ring in rings]
    least, mean, most = np.transpose([(found[r].min(), found[r].mean(), found[r].max()) for r in rings])
    axes.plot(
        frequency, [flawless[ring].mean() for ring in rings], "--", color=MUTED, label="flawless optics"
    )
    axes.plot(frequency, mean, color=BLUE, linewidth=2, label="measured")
    axes.fill_between(
        frequency, least, most, color=BLUE, alpha=0.16, linewidth=0, label="range over direction"
    )
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xticks=[0, 0.25, 0.5, 0.75, 1], yticks=[0, 0.5, 1])
    axes.legend(frameon=False, fontsize=9, labelcolor=MUTED, loc="upper right")
    style(axes, "spatial frequency, as a share of the cut-off", "contrast passed")


def spectrum_chart(axes: Axes, summary: Summary) -> None:
    """The residual's power averaged over direction, against the photon noise."""
    spectrum = summary.spectrum
    assert spectrum is not None
    rings = (spectrum.radius.ravel() * min(min(spectrum.radius.shape) / 2, 80)).astype(int)
    counts, top = np.bincount(rings), float(spectrum.radius.max())
    for (title, power), colour in zip(spectrum.shown().items(), (BLUE, ORANGE, GREEN), strict=False):
        frequency, mean = (np.bincount(rings, each.ravel()) / counts for each in (spectrum.radius, power))
        axes.plot(
            frequency, np.log10(np.maximum(mean, 1e-4)), color=colour, linewidth=1.8, label=title.lower()
        )
    axes.axhline(0, color=MUTED, linestyle="--", linewidth=1.2, label="photon noise")
    if spectrum.cutoff < top:
        axes.axvline(spectrum.cutoff, ymax=0.8, color=INK, linewidth=0.9)
        axes.text(spectrum.cutoff, 0.75, " cut-off", transform=axes.get_xaxis_transform(), size=9, color=INK)
    low, high = min(axes.dataLim.y0, -1) - 0.1, max(axes.dataLim.y1, 1)
    powers = range(math.ceil(low), math.floor(high) + 1, 1 + int(high - low) // 6)
    axes.set_yticks(powers, [f"{10.0**power:g}" for power in powers])
    axes.set(xlim=(0, top), ylim=(low, high + 0.25 * (high - low)))  # room for the legend
    axes.legend(frameon=False, fontsize=9, labelcolor=MUTED, ncols=2, loc="upper right", borderaxespad=0)
    style(axes, "spatial frequency, cycles a pixel", "residual over noise power")


def convergence_chart(axes: Axes, summary: Summary) -> None:
    """The misfit step by step, against the level of the noise."""
    history = np.asarray(summary.result.history, np.float64)
    history = history[: np.flatnonzero(history != history[-1]).max(initial=-1) + 2]  # Its end is padding.
    decades = np.log10(np.clip(np.nan_to_num(history, nan=1.0), 1e-3, 1e12))
    axes.axhline(0, color=MUTED, linestyle="--", linewidth=1.2, label="the noise")
    axes.plot(decades, "o-", color=BLUE, linewidth=2, markersize=4, label="the fit")
    # Labels at chosen places give a logarithmic axis without Matplotlib's slow minor ticks.
    low, high = decades.min(initial=0) - 0.08, decades.max(initial=0.3) + 0.08
    steps = (1, 2, 5) if high - low < 2 else (1,)
    levels = [step * 10.0**power for power in range(-3, 13) for step in steps]
    levels = [level for level in levels if low <= np.log10(level) <= high]
    axes.set_yticks(np.log10(levels), [f"{level:g}" for level in levels])
    axes.set_ylim(low, high + 0.12 * (high - low))  # room for the legend
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.legend(frameon=False, fontsize=9, labelcolor=MUTED, ncols=2, loc="upper right", borderaxespad=0)
    style(axes, "step", "residual over noise power")
