"""Why a host cannot run a contender, or "" if it can."""

import functools
import shutil
from pathlib import Path

from ..perf import find_program, why_unusable


def why_missing(build: Path, *programs: str) -> str:
    for name in programs:
        if not shutil.which(name) and not find_program(build, name):
            return f"{name} is missing; 'tools/setup --for bench' installs and builds it"
    return ""


@functools.cache
def why_backend_unusable(build: Path, backend: str) -> str:
    program = find_program(build, "gpunet-perf")
    return why_unusable(program, backend) if program else why_missing(build, "gpunet-perf")
