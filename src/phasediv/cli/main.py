"""The entry point: picks a command, loads only that one, and turns failures into one line."""

import argparse
import atexit
import difflib
import gc
import io
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from phasediv.cli import exit_codes
from phasediv.errors import PhasedivError
from phasediv.io.protection import protecting_inputs

# name: (module in this package, one-line help). A module has `add_arguments(parser)` and
# `run(arguments)`; its docstring describes it, and its `EXAMPLES`, if any, close its --help.
COMMANDS: dict[str, tuple[str, str]] = {
    "demo": ("demo", "simulate a pair of images, solve it and compare with the truth"),
    "solve": ("solve", "find the wavefront and the restored image from your files"),
    "batch": ("batch", "solve a long series, here or on a cluster, and resume it after a stop"),
    "restore": ("restore", "apply a saved wavefront to further images"),
    "mirror": ("mirror", "turn a saved wavefront into a deformable mirror's command"),
    "mean": ("mean", "band means or the mean frame of a cube of any size"),
    "info": ("info", "describe the CPU and the GPU"),
    "tune": ("tune", "time the GPU's launch settings and keep the best"),
    "bench kernels": ("bench_kernels", "time the fused kernels against other libraries"),
    "bench solve": ("bench_solve", "time the solvers, with the accuracy of what was timed"),
}

_DESCRIPTION = "Phase diversity on GPU and CPU: the wavefront, its error bars and the restored image."
_EPILOG = """examples:
  phasediv demo
  phasediv solve focused.fits defocused.fits --wavelength 525nm --diameter 1m \\
      --pixel 0.055arcsec --defocus "0, 1 wave pv" --output out
  phasediv COMMAND --help

exit status: 0 done, 1 error, 2 wrong usage, 3 done but not reliable, 4 items skipped, 130 interrupted"""


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors take one line, and whose values may start with a minus."""

    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options)
        # argparse takes "-1.5,0,1.5" and "-300nm" for options, and has no public way to say otherwise.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        self.exit(exit_codes.USAGE, f"phasediv: error: {message} (see {self.prog} --help)\n")

    def parse_strictly(self, words: Sequence[str]) -> argparse.Namespace:
        """Parse `words`, with a suggestion for a misspelt option."""
        options = [word.partition("=")[0] for word in words if re.match(r"--\w", word)]
        for option in options:
            if option not in self._option_string_actions:
                self.error(f"unknown option {option}{_suggestion(option, list(self._option_string_actions))}")
        arguments, extra = self.parse_known_args(words)
        if extra:  # After --dark darks/*.fits, all but the first dark would otherwise pass for images.
            self.error(f"stray argument {extra[0]!r}; keep the files together, and quote lists and patterns")
        return arguments


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv` (default: the process's own) and return the exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None:
        _set_up_process(words)
    try:
        status = _dispatch([word for word in words if word != "--traceback"])
        sys.stdout.flush()
    except SystemExit as stop:
        return int(stop.code or 0)
    except BrokenPipeError:
        # The reader (`head`, say) has gone; without this Python complains again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return exit_codes.ERROR
    except (KeyboardInterrupt, Exception) as error:
        if "--traceback" in words:
            raise
        return _report(error)
    return status


def _set_up_process(words: list[str]) -> None:
    """Settings that are ours to make only when phasediv is the whole process."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A pipe on Windows cannot encode λ.
    # Imports make many objects and no garbage, and searching them takes a tenth of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if words[:1] == ["batch"]:  # The thread that feeds the GPU must not wait on one that parses headers.
        sys.setswitchinterval(2e-4)
    if words[:1] != ["bench"]:  # Our matrices are small, and BLAS threads spin on the solver's cores.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _dispatch(words: list[str]) -> int:
    for name, (module_name, summary) in COMMANDS.items():
        parts = name.split()
        if words[: len(parts)] == parts:
            module = import_module(f"phasediv.cli.{module_name}")
            parser = Parser(
                prog=f"phasediv {name}",
                description=module.__doc__ or summary,
                epilog=getattr(module, "EXAMPLES", None),
            )
            module.add_arguments(parser)
            _add_traceback(parser)
            with protecting_inputs():
                return int(module.run(parser.parse_strictly(words[len(parts) :])))
    return _overview(words)


def _overview(words: list[str]) -> int:
    """Answer a command line that names no whole command: help, the version or a suggestion."""
    group = [name for name in COMMANDS if words and name.startswith(f"{words[0]} ")]
    listing = "\n".join(f"  {name:<15}{COMMANDS[name][1]}" for name in group or COMMANDS)
    parser = Parser(
        prog="phasediv",
        usage="phasediv COMMAND [options]",
        description=f"{_DESCRIPTION}\n\ncommands:\n{listing}",
        epilog=_EPILOG,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    _add_traceback(parser)
    rest = words[1:] if group else words
    if rest and not rest[0].startswith("-"):
        typed = " ".join(words[: 2 if group else 1])
        parser.error(f"unknown command {typed!r}{_suggestion(typed, list(COMMANDS))}")
    if parser.parse_strictly(rest).version:
        from importlib.metadata import version

        print(f"phasediv {version('phasediv')}")
        return exit_codes.OK
    parser.print_help()
    return exit_codes.USAGE


def _add_traceback(parser: Parser) -> None:
    parser.add_argument("--traceback", action="store_true", help="show where in the code an error arose")


def _suggestion(word: str, known: list[str]) -> str:
    close = difflib.get_close_matches(word, known, n=1)
    return f"; did you mean {close[0]}?" if close else ""


def _report(error: BaseException) -> int:
    # Ctrl-C inside an extension module or an import can surface as the cause of another error.
    if any(isinstance(link, KeyboardInterrupt) for link in (error, error.__cause__, error.__context__)):
        print("phasediv: interrupted", file=sys.stderr)
        return exit_codes.INTERRUPTED
    if isinstance(error, PhasedivError):
        message = str(error)
    elif isinstance(error, MemoryError):
        message = "out of memory; work on a smaller --region or set --memory"
    elif isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    else:
        message = f"unexpected {type(error).__name__}: {error} (add --traceback to see where)"
    # File names and header text may hold line breaks or terminal escapes.
    line = "".join(letter if letter.isprintable() else " " for letter in message)
    print(f"phasediv: error: {line}", file=sys.stderr)
    return exit_codes.ERROR
