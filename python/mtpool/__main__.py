"""python -m mtpool: runs a script on our allocator, or converts a snapshot."""

import argparse
import builtins
import importlib.util
import io
import pkgutil
import runpy
import signal
import sys
import types
from pathlib import Path

import mtpool.torch
from mtpool import Error, __version__, _children, _import_hook, _library, _snapshot


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m mtpool",
        usage="%(prog)s [--options TEXT] (SCRIPT | -m MODULE) [ARGUMENT ...]\n"
        "       %(prog)s --convert SNAPSHOT [--device N] [-o TRACE]",
        description="Runs an unchanged PyTorch program with libmtpool as its allocator.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--version", action="version", version=f"mtpool {__version__}")
    add("--options", default="", metavar="TEXT", help="of the device pools, such as limit=90%%")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("--convert", type=Path, metavar="SNAPSHOT", help="make a trace for `mtpool replay`")
    add("--device", type=int, metavar="N", help="to convert (the one with the longest history)")
    add("-o", "--output", type=Path, metavar="TRACE", help="(standard output)")
    add("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _convert(path: Path, wanted_device: int | None, output: Path | None) -> None:
    try:
        snapshot = _snapshot.load(path)
        device = _snapshot.choose_device(snapshot, wanted_device)
        events = _snapshot.events_of(snapshot, device)
        peak = _snapshot.peak_reserved(snapshot, device)
        if output and output.exists() and output.samefile(path):
            sys.exit(f"mtpool: {output}: the trace would overwrite the snapshot")
        if output:
            output.write_text("".join(_snapshot.trace_lines(events)))
        else:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            sys.stdout.writelines(_snapshot.trace_lines(events))
    except _snapshot.SnapshotError as error:
        sys.exit(f"mtpool: {path}: {error}")
    except OSError as error:
        sys.exit(f"mtpool: {error.filename or output or 'standard output'}: {error.strerror}")
    print(
        f"Device {device}: {len(events):,} events, for which the snapshot's allocator held at most "
        f"{peak / 2**20:,.1f} MiB. For ours, give `mtpool replay` "
        "--options virtual=on,cross_stream_reuse=off,alignment=512.",
        file=sys.stderr,
    )


def _install(options: str) -> None:
    def install() -> None:
        try:
            mtpool.torch.install(options)
        except (Error, ValueError) as error:
            sys.exit(str(error))

    try:
        _library.users_options("MTPOOL_CUDA", options)
    except ValueError as error:
        sys.exit(str(error))
    if not importlib.util.find_spec("torch"):
        sys.exit("mtpool: running a script needs PyTorch: No module named 'torch'")
    _children.pass_on(options, "")
    _import_hook.after_import("torch", install)


def _new_main_module() -> types.ModuleType:
    """Makes a fresh `__main__` for the program, which stays in place until the process exits.

    pickle finds the program's classes there, also in exit handlers and for the results of spawned
    children. The public functions of runpy would put this module back after the last line.
    """
    module = types.ModuleType("__main__")
    vars(module)["__builtins__"] = builtins
    sys.modules["__main__"] = sys.modules["__mp_main__"] = module
    return module


def _run_as_main(name: str, sets_argv: bool) -> None:
    _new_main_module()
    # The interpreter itself calls this function to run a module, a folder or a zip file.
    runpy._run_module_as_main(name, sets_argv)  # type: ignore[attr-defined]


def _run_script(arguments: list[str], options: str) -> None:
    script = Path(arguments[0]).absolute()
    if not script.exists():
        sys.exit(f"mtpool: {arguments[0]}: No such file or directory")
    sys.argv = arguments
    _install(options)
    if pkgutil.get_importer(str(script)):
        sys.path[0] = str(script)
        _run_as_main("__main__", sets_argv=False)
        return
    sys.path[0] = str(script.resolve().parent)
    content = script.read_bytes()
    code = pkgutil.read_code(io.BytesIO(content)) or compile(content, script, "exec")
    module = _new_main_module()
    module.__file__ = str(script)
    exec(code, vars(module))


def _run_module(arguments: list[str], options: str) -> None:
    sys.argv = arguments
    _install(options)
    _run_as_main(arguments[0], sets_argv=True)


def main() -> None:
    parser = _parser()
    given = parser.parse_args()
    if given.convert and (given.module or len(given.script) > (0 if given.output else 1)):
        parser.error("--convert takes one snapshot, and writes one trace")
    if given.convert:
        _convert(given.convert, given.device, Path(*given.script) if given.script else given.output)
    elif given.module:
        # argparse splits the arguments between these two lists at a "--".
        _run_module(given.module + given.script, given.options)
    elif given.script:
        _run_script(given.script, given.options)
    else:
        parser.error("name a script, a module or a snapshot")


if __name__ == "__main__":
    main()
