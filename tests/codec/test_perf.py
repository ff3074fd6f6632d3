"""gpunet-perf codec on files as users save them."""

import gzip
import io
import json
import math
import os
import pickle
import random
import struct
import subprocess
import zipfile
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("GPUNET_BUILD", "build")).resolve()
generator = random.Random(1)
# Multiples of 1/32 below 8 in magnitude, which every type holds exactly.
VALUES = [round(max(-7, min(7, generator.gauss(0, 1))) * 32) / 32 for _ in range(3000)]


def pack(code, values=VALUES, order="<"):
    if code == "bf16":
        return b"".join(struct.pack("<f", value)[2:] for value in values)
    return struct.pack(f"{order}{len(values)}{code}", *values)


def npy(description, data, shape="(3000,)", version=1):
    header = f"{{'descr': {description!r}, 'fortran_order': False, 'shape': {shape}, }}  \n"
    length = struct.pack("<H" if version == 1 else "<I", len(header))
    return b"\x93NUMPY" + bytes([version, 0]) + length + header.encode() + data


def safetensors(*tensors):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for index, (dtype, content) in enumerate(tensors):
        offsets = [len(data), len(data) + len(content)]
        shape = [8 * len(content) // int("".join(filter(str.isdigit, dtype)))]
        header[f"tensor{9 - index}"] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += content
    text = json.dumps(header, sort_keys=True).encode() + b"   "
    return struct.pack("<Q", len(text)) + text + data


def zipped(content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("arr_0.npy", content)
    return archive.getvalue()


def survey(content, *options, file="-", **environment):
    done = subprocess.run(
        [BUILD / "tools/gpunet-perf/gpunet-perf", "codec", file, "-J", "-l8K", "-n1", *options],
        input=content,
        capture_output=True,
        timeout=60,
        check=False,
        env=os.environ | environment,
    )
    report = json.loads(done.stdout)
    assert done.returncode == ("error" in report)
    return report


def figures(report):
    keys = ("codec", "ratio", "relative_error", "max_error")
    return [[row[key] for key in keys] for row in report["results"]]


def test_ratio_and_error_are_those_of_the_data():
    report = survey(pack("f", [1 + 2**-9] * 2048), "--codec", "bf16, lossless")
    assert figures(report)[0] == ["bf16", 2, pytest.approx(2**-9 / (1 + 2**-9)), 2**-9]
    assert figures(report)[1][2:] == [0, 0]
    assert all(row["encode_gb_per_s"] > 0 < row["decode_gb_per_s"] for row in report["results"])


def test_inf_and_nan_do_not_spoil_the_errors():
    report = survey(pack("f", [*VALUES, math.inf, math.nan]))
    assert len(report["results"]) == 9
    assert all(row["relative_error"] < 0.2 for row in report["results"])


SAME_VALUES = {
    "npy": (npy("<f4", pack("f")), "f", "f32"),
    "npy 2, a matrix": (npy("<f4", pack("f"), "(30, 100)", 2), "f", "f32"),
    "npy from Python 2": (npy("<f4", pack("f"), "(30L, 100L)"), "f", "f32"),
    "npy, big-endian": (npy(">f8", pack("d", order=">")), "d", "f64"),
    "npy, halves": (npy("<f2", pack("e")), "e", "f16"),
    "safetensors, mixed": (
        safetensors(
            ("BF16", pack("bf16", VALUES[:1000])),
            ("I64", bytes(8)),
            ("F32", pack("f", VALUES[:10])),
            ("BF16", b""),
            ("BF16", pack("bf16", VALUES[1000:])),
        ),
        "bf16",
        "bf16",
    ),
}


@pytest.mark.parametrize("case", SAME_VALUES)
def test_a_container_reads_like_its_raw_values(case):
    content, code, type_name = SAME_VALUES[case]
    report = survey(content)
    assert (report["type"], report["count"]) == (type_name, len(VALUES))
    assert figures(report) == figures(survey(pack(code), "--datatype", type_name))


def test_type_picks_tensors_and_names_opaque_elements():
    report = survey(SAME_VALUES["safetensors, mixed"][0], "--datatype", "float32")
    assert (report["count"], report["tensors"], report["tensors_skipped"]) == (10, 1, 4)
    assert survey(npy("<V2", pack("bf16")), "--datatype", "bf16")["count"] == len(VALUES)


REFUSED = {
    "is empty": b"",
    "no whole number of f32 values": pack("f")[:-1],
    "is text": "\ufeffx;y\r\n0,5;1,25\r\n".encode(),
    "is text, not binary": "0.5\t1.25\r\n3\t4\r\n".encode("utf-16"),
    "zip archive": zipped(npy("<f4", pack("f"))),
    "gzip": gzip.compress(pack("f")),
    "is a pickle": pickle.dumps(VALUES, 4),
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "its shape needs 12000 bytes": npy("<f4", pack("f"))[:-4],
    "one array a file": npy("<f4", pack("f")) * 2,
    "incomplete .npy header": npy("<f4", b"")[:30],
    "damaged or incomplete": npy("<f4", b"", f"({2**40}, {2**40})"),
    'type "i8"': npy("<i8", bytes(24000)),
    "holds records": npy([("x", "<f4")], pack("f")),
    "add --datatype bf16": npy("|V2", pack("bf16")),
    "holds no floating-point values": safetensors(("I8", bytes(8))),
    'cut short: tensor "tensor9"': safetensors(("F32", pack("f")))[:-1],
    "within its safetensors header": safetensors(("F32", pack("f")))[:40],
    "damaged safetensors header": safetensors(("F32", pack("f"))).replace(b":", b"=", 1),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_an_unusable_file_is_refused_with_its_cause(cause):
    assert cause in survey(REFUSED[cause])["error"]


def test_mistaken_arguments_are_explained(tmp_path):
    assert "No such file" in survey(b"", file=tmp_path / "missing")["error"]
    assert "unknown codec" in survey(pack("f"), "-c", "int8,int9")["error"]
    assert "not f64" in survey(pack("d"), "-c", "int8", "-d", "f64")["error"]
    assert "not one of" in survey(pack("f"), "-d", "i8")["error"]
    assert "holds f32, not f16" in survey(npy("<f4", pack("f")), "-d", "f16")["error"]


def test_the_cuda_path_reports_the_same_figures_on_the_test_double():
    double = str(BUILD / "tests/gpu/double")
    report = survey(pack("f"), "--device", "cuda", LD_LIBRARY_PATH=double)
    assert figures(report) == figures(survey(pack("f")))
