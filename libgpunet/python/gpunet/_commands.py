"""The commands that pip installs."""

import argparse
import os
import signal
import sys
from pathlib import Path

from . import __version__, paths


def config() -> int:
    parser = argparse.ArgumentParser(
        prog="gpunet-config", description="Prints where the Python package keeps its libraries."
    )
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--version", action="version", version=__version__)
    for option, function, meaning in (
        ("--nccl-plugin", paths.nccl_plugin_path, "the file for NCCL_NET_PLUGIN"),
        ("--mpi-preload", paths.mpi_preload_path, "the file for LD_PRELOAD"),
        ("--libdir", paths.library_directory, "the directory of those and of libgpunet"),
    ):
        add(option, dest="find", action="store_const", const=function, help=meaning)
    try:
        print(parser.parse_args().find())
    except FileNotFoundError as error:
        print(f"gpunet-config: {error}", file=sys.stderr)
        return 1
    return 0


def run_program() -> None:
    """Becomes the wheel's program that has this command's name."""
    program = paths.packaged(f"bin/{Path(sys.argv[0]).resolve().name}")
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [program.name, *sys.argv[1:]])
