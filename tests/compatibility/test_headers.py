"""What abidiff does not see in the headers: constants, plug-ins' structs, and the Python copy."""

import ctypes
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import gpunet
from gpunet import _gnn_native, _native, _table_native

HERE = Path(__file__).parent
BUILD = Path(os.environ["GPUNET_BUILD"])
INCLUDE = HERE.parents[1] / "libgpunet" / "include"
HEADERS = sorted(INCLUDE.glob("gpunet/*.h"))
RECORD = [
    line for line in (HERE / "constants-1.txt").read_text().splitlines() if not line.startswith("#")
]


def compile_text(source, *compiler):
    command = [*compiler, "-fsyntax-only", "-Wall", "-Wextra", "-Werror", f"-I{INCLUDE}", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


def require(facts):
    lines = [f"#include <gpunet/{header.name}>" for header in HEADERS]
    lines.append("#define FIELD(type, name, at, bytes) \\")
    lines.append("offsetof(struct type, name) == at && sizeof(((struct type *)0)->name) == bytes")
    lines += [f'_Static_assert({fact}, "{fact}");' for fact in facts]
    compile_text("\n".join(lines) + "\n", "cc", "-xc")


@pytest.mark.parametrize("compiler", ["cc -xc -std=c99", "c++ -xc++ -std=c++11"])
def test_each_header_stands_alone_in_standard_c_and_cpp(compiler):
    if not shutil.which(compiler.split()[0]):
        pytest.skip("there is no such compiler")
    for header in HEADERS:
        compile_text(f"#include <gpunet/{header.name}>\n", *compiler.split(), "-pedantic")


def test_the_recorded_constants_and_plugin_structs_are_unchanged():
    require(RECORD)


def test_every_constant_is_recorded():
    text = "".join(header.read_text() for header in HEADERS)
    defined = set(re.findall(r"^(?:#define|   ) (GPUNET_\w+) +\S", text, re.MULTILINE))
    assert defined == {fact.split()[0] for fact in RECORD if fact.startswith("GPUNET_")}


def test_headers_library_tools_and_package_have_one_version():
    project = json.loads((BUILD / "meson-info" / "intro-projectinfo.json").read_text())["version"]
    major, minor, _ = project.split(".")
    require([f"GPUNET_VERSION_MAJOR == {major}", f"GPUNET_VERSION_MINOR == {minor}"])
    assert (gpunet.__version__, _native.SONAME) == (project, f"libgpunet.so.{major}")
    printed = subprocess.check_output(
        [BUILD / "tools/gpunet-gnn/gpunet-gnn", "--version"], text=True
    )
    assert printed == f"gpunet-gnn {project} (libgpunet {project})\n"


@pytest.mark.parametrize("module", [_native, _table_native, _gnn_native], ids=lambda m: m.__name__)
def test_the_python_package_lays_out_structs_as_the_headers_do(module):
    prefix = "gpunet_gnn" if module is _gnn_native else "gpunet"
    facts = []
    for name, struct in vars(module).items():
        if name != "Sized" and isinstance(struct, type) and issubclass(struct, ctypes.Structure):
            tag = prefix + re.sub("([A-Z])", r"_\1", name).lower()
            for field, kind in struct._fields_:
                in_c = "values" if field == "data" else field
                place = f"{getattr(struct, field).offset}, {ctypes.sizeof(kind)}"
                facts.append(f"FIELD({tag}, {in_c}, {place})")
    assert facts
    require(facts)


def test_the_python_package_has_the_headers_constants():
    tables = {
        "": _native.REDUCTIONS,
        "ALGORITHM_": _native.ALGORITHMS,
        "PARTITION_": _table_native.PARTITIONS,
        "GNN_MODE_": _gnn_native.MODES,
        "GNN_STRATEGY_": _gnn_native.STRATEGIES,
    }
    constants = {
        prefix + name.upper().replace("-", "_"): value
        for prefix, table in tables.items()
        for name, value in table.items()
    }
    shared = ("OP_", "COLL_", "CONNECT_", "GROUP_", "FOREVER")
    constants |= {name: value for name, value in vars(_native).items() if name.startswith(shared)}
    require(f"GPUNET_{name} == {value}" for name, value in constants.items())
