"""libgpunet-mpi.so under Open MPI's mpirun, with every rank on this host's loopback."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.fabric import ROOT
from harness.perf import find_program

HERE = Path(__file__).parent
BUILD = Path(os.environ.get("GPUNET_BUILD", ROOT / "build")).resolve()
LIBRARY = find_program(BUILD, "libgpunet-mpi.so")
SCENARIOS = find_program(BUILD, "mpi-scenarios")
SYSTEM_PYTHON = "/usr/bin/python3"
FALLBACK = "MPI_Allreduce stays with the MPI library"

PARAMETERS = {
    "pml": "ob1",
    "btl": "self,tcp",  # with shared memory, a receiver can fetch a message without its sender
    "btl_tcp_if_include": "lo",
    "mpi_yield_when_idle": "1",
    "op": "^avx",  # its 8-bit sums saturate, and these tests compare results with Open MPI's
    "odls_base_sigkill_timeout": "0",
}
# Open MPI leaks, and the preload comes before the sanitizer's own library.
SANITIZER = {"ASAN_OPTIONS": "detect_leaks=0:verify_asan_link_order=0"}
# As a variable, this reaches only Open MPI 4. The launcher of 5 refuses to keep to loopback.
LOOPBACK = {"GPUNET_IFACE": "lo", "OMPI_MCA_oob_tcp_if_include": "lo"}
PRELOAD = {"LD_PRELOAD": LIBRARY, "GPUNET_LOG": "info"}

pytestmark = pytest.mark.skipif(
    not (LIBRARY and SCENARIOS and shutil.which("ompi_info")), reason="needs Open MPI"
)
unsanitized = pytest.mark.skipif(
    os.environ.get("GPUNET_TEST_SANITIZE", "none") != "none",
    reason="a sanitized library can only be loaded into a sanitized program",
)


def run(command, **variables):
    environment = {key: text for key, text in os.environ.items() if not key.startswith("GPUNET_")}
    environment |= LOOPBACK | SANITIZER | variables
    words = ["timeout", "--kill-after=5", "90", *map(str, command)]
    return subprocess.run(words, env=environment, capture_output=True, text=True, input="")


def mpirun(command, settings, *options, **variables):
    """`settings` has each rank's environment."""
    words = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", *options]
    for name, value in PARAMETERS.items():
        words += ["--mca", name, value]
    # One program for all, since mpirun 5.0.7 crashes when it is given several.
    script = "case $OMPI_COMM_WORLD_RANK in\n"
    for rank, own in enumerate(settings):
        assignments = shlex.join(f"{name}={value}" for name, value in own.items())
        script += f'{rank}) exec env {assignments} "$@" ;;\n'
    script += "esac"
    return run([*words, "-n", len(settings), "sh", "-c", script, "sh", *command], **variables)


def ranks(count, **settings):
    return [PRELOAD | settings] * count


def apart(count, **settings):
    """Ranks that gpunet takes to be on different hosts."""
    return [PRELOAD | settings | {"GPUNET_HOSTID": rank} for rank in range(count)]


def calls_through_gpunet(job):
    return dict(re.findall(r"rank (\d+)'s calls of MPI_Allreduce: (\d+) through gp", job.stderr))


def require_expected_routes(job, count):
    assert job.returncode == 0, job.stdout + job.stderr
    expected = dict(re.findall(r"rank (\d+) expects (\d+)", job.stdout))
    assert len(expected) == count
    assert calls_through_gpunet(job) == expected


def test_types_and_operations_give_the_results_of_mpi_by_the_right_route():
    job = mpirun([SCENARIOS, "sum", "types", "others", "bad-arguments"], apart(3))
    require_expected_routes(job, 3)
    assert "MPI_Allreduce uses gpunet: ranks 3, hosts 3, back end udp, codec none" in job.stderr


@pytest.mark.parametrize("placed", [ranks, apart])
def test_threads_communicators_and_pending_messages(placed):
    job = mpirun([SCENARIOS, "threads", "communicators", "progress"], placed(4))
    require_expected_routes(job, 4)


def test_short_lived_communicators_leave_nothing_open():
    require_expected_routes(mpirun([SCENARIOS, "churn"], ranks(2)), 2)


@pytest.mark.parametrize("settings", [{}, {"GPUNET_CODEC": " INT8 "}], ids=["default", "int8"])
def test_codec_touches_only_floating_point_sums_and_only_if_asked(settings):
    require_expected_routes(mpirun([SCENARIOS, "codec"], apart(2, **settings)), 2)


def test_cuda_buffers_on_the_test_double():
    double = BUILD / "tests" / "gpu" / "double"
    require_expected_routes(mpirun([SCENARIOS, "gpu"], apart(2, LD_LIBRARY_PATH=double)), 2)


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ({"GPUNET_IFACE": "absent0"}, "absent0"),
        ({"GPUNET_CODEC": "int8"}, "GPUNET_CODEC is int8, but none on rank 0"),
        ({"GPUNET_CODEC": "int8+ef"}, "leave out +ef"),
        ({"GPUNET_MPI": "off"}, "GPUNET_MPI is off"),
        ({"GPUNET_MPI": "yes"}, "expected one of auto|require|off"),
    ],
    ids=["cannot-start", "other-codec", "bad-codec", "off", "bad-mode"],
)
def test_one_odd_rank_makes_all_fall_back_with_one_warning(odd, cause):
    job = mpirun([SCENARIOS, "communicators"], [PRELOAD, PRELOAD, PRELOAD | odd])
    assert job.returncode == 0, job.stderr
    # Ranks 0 and 1 still have MPI_COMM_SELF, and rank 1 is alone among the odd numbers.
    assert [calls_through_gpunet(job)[rank] for rank in "01"] == ["1", "2"]
    [warning] = [line for line in job.stderr.splitlines() if FALLBACK in line]
    assert "on rank 2" in warning
    assert cause in warning


@pytest.mark.parametrize("settings", [{}, {"GPUNET_MPI": "off"}], ids=["working", "off"])
def test_nothing_is_printed_unless_something_is_wrong(settings):
    job = mpirun([SCENARIOS, "sum"], ranks(2, GPUNET_LOG="", **settings))
    assert job.returncode == 0, job.stderr
    assert "gpunet" not in job.stderr


@pytest.mark.parametrize(
    ("line", "variable", "warns"),
    [("", "", True), ("", "off", False), ("log = off", "", False), ("log = off", "warn", True)],
    ids=["default", "variable", "file", "variable-over-file"],
)
def test_only_a_log_level_set_to_off_silences_a_warning(tmp_path, line, variable, warns):
    config = tmp_path / "gpunet.conf"
    config.write_text(line)
    settings = ranks(2, GPUNET_LOG=variable, GPUNET_CONFIG=config, GPUNET_CODEC="int9")
    job = mpirun([SCENARIOS, "sum"], settings)
    assert job.returncode == 0, job.stderr
    assert (FALLBACK in job.stderr) == warns


def test_one_rank_that_requires_gpunet_turns_the_fallback_into_an_error():
    settings = [PRELOAD | {"GPUNET_MPI": "require"}, PRELOAD | {"GPUNET_PATHS": "0"}]
    job = mpirun([SCENARIOS, "refused"], settings)
    require_expected_routes(job, 2)
    assert job.stdout.count("on rank 1: GPUNET_PATHS=0") == 2


def test_a_key_turns_the_fallback_into_an_error(tmp_path):
    (tmp_path / "key").write_bytes(os.urandom(32))
    keyed = apart(2, GPUNET_KEY_FILE=tmp_path / "key")
    require_expected_routes(mpirun([SCENARIOS, "sum"], keyed), 2)
    job = mpirun([SCENARIOS, "refused"], [keyed[0] | {"GPUNET_MPI_TIMEOUT": 1}, PRELOAD])
    require_expected_routes(job, 2)
    assert job.stdout.count("it requires a key") == 2


def test_default_error_handler_ends_the_job_with_the_cause():
    settings = ranks(2, GPUNET_LOG="", GPUNET_MPI="require", GPUNET_CODEC="int9")
    job = mpirun([SCENARIOS, "sum"], settings)
    assert job.returncode != 0
    assert re.search(r"MPI_Allreduce failed: .*GPUNET_CODEC=int9 is not valid", job.stderr)


def test_mistake_of_one_rank_reaches_every_error_handler():
    require_expected_routes(mpirun([SCENARIOS, "disagreement"], apart(3)), 3)


def test_rank_without_the_preload_ends_the_job_with_advice():
    job = mpirun([SCENARIOS, "sum"], [PRELOAD | {"GPUNET_MPI_TIMEOUT": "1"}, {}])
    assert job.returncode != 0
    assert "some ranks have not loaded libgpunet-mpi.so" in job.stderr
    assert "expects" not in job.stdout


def test_dead_rank_is_named_to_the_survivors():
    survive = ("--enable-recovery", "--mca", "mpi_ft_enable", "1")  # Open MPI 5 needs the second
    job = mpirun([SCENARIOS, "death"], apart(3, GPUNET_TIMEOUT="2s"), *survive)
    assert "does not hold" not in job.stderr
    told = re.findall(r"rank (\d) was told: gpunet: .*rank 1", job.stdout)
    assert sorted(told) == ["0", "0", "2", "2"], job.stdout + job.stderr


def test_group_join_takes_its_ranks_from_mpirun():
    job = mpirun([find_program(BUILD, "mpi-join")], [{}] * 3)
    assert job.returncode == 0, job.stderr
    assert sorted(job.stdout.splitlines()) == [f"rank {rank} of 3: 6" for rank in range(3)]


@unsanitized
def test_process_without_mpi_is_left_alone():
    shell = run(["sh", "-c", "cat /proc/self/maps"], **PRELOAD)
    assert (shell.returncode, shell.stderr) == (0, "")
    assert "libgpunet-mpi.so" in shell.stdout
    assert "libmpi" not in shell.stdout


@unsanitized
def test_mpi4py_with_mpirun_itself_preloaded():
    if run([SYSTEM_PYTHON, "-c", "import mpi4py, numpy"]).returncode:
        pytest.skip("needs python3-mpi4py and python3-numpy")
    job = mpirun([SYSTEM_PYTHON, HERE / "with_mpi4py.py"], [{}] * 2, **PRELOAD)
    require_expected_routes(job, 2)


@unsanitized
@pytest.mark.skipif(not shutil.which("gfortran"), reason="needs gfortran")
@pytest.mark.parametrize("binding", ["USE_HEADER", "USE_MODULE", "USE_F08"])
def test_fortran(binding, tmp_path):
    program = tmp_path / "bindings"
    flags = [f"-D{binding}", "-fallow-argument-mismatch"]
    compiler = run(["mpifort", *flags, HERE / "bindings.F90", "-o", program])
    assert compiler.returncode == 0, compiler.stderr
    require_expected_routes(mpirun([program], ranks(2)), 2)
