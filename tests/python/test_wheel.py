"""Builds a wheel from a git URL, and uses it as a stranger to the tree would."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = ["bpf", "ctrl", "dataplane", "libgpunet", "tools"]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir"]
# The rest of the suite tests the kernels and the optimised code, which take longest to build.
QUICKLY = [
    "--config-settings=setup-args=" + option for option in ("-Dcuda=disabled", "-Doptimization=0")
]


def run(*command, cwd, **variables):
    environment = {key: text for key, text in os.environ.items() if not key.endswith("PATH")}
    environment |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment |= {"GPUNET_IFACE": "lo", "GPUNET_BACKEND": "udp", **variables}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The bin directory of a new environment. The sources and the build are gone by then."""
    top = tmp_path_factory.mktemp("wheel")
    for name in SOURCES:
        shutil.copytree(ROOT / name, top / "source" / name, ignore=lambda *_: ["__pycache__"])
    for name in ("meson.build", "meson_options.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, top / "source")
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=0"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        run("git", *arguments, cwd=top / "source")
    url = f"git+file://{top}/source"
    run(*PIP, "wheel", "--no-index", "--no-build-isolation", *QUICKLY, url, cwd=top)
    shutil.rmtree(top / "source")
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=top)
    (wheel,) = top.glob("gpunet-*-abi3-linux_*.whl")
    run(*PIP, "--python", "env/bin/python", "install", "--no-index", wheel, cwd=top)
    return top / "env" / "bin"


def test_the_package_is_typed_and_uses_its_own_library(installed):
    program = """if True:
        import gpunet, pathlib
        with gpunet.listen("127.0.0.1:0") as listener:
            gpunet.connect(listener.address).send(b"hello")
            assert listener.accept().recv() == b"hello"
        package = pathlib.Path(gpunet.__file__).parent
        assert (package / "py.typed").exists() and (package / "torch" / "hook.py").exists()
        print(open("/proc/self/maps").read())
    """
    assert "site-packages/gpunet/lib/libgpunet" in run("./python", "-c", program, cwd=installed)


def test_the_tools_run(installed):
    report = run("./gpunet-perf", "allreduce", "-b", "4K", "-e", "4K", "--json", cwd=installed)
    assert json.loads(report)["results"][0]["wrong"] == 0
    assert json.loads(run("./gpunetctl", "doctor", "lo", "--json", cwd=installed))["udp"]["ready"]
    assert "import" in run("./gpunet-gnn", "--help", cwd=installed)


@pytest.mark.parametrize("option", ["--nccl-plugin", "--mpi-preload"])
def test_the_adapters_find_the_packaged_library(installed, option):
    if option == "--mpi-preload" and not shutil.which("mpicc"):
        pytest.skip("needs MPI's headers")
    path = run("./gpunet-config", option, cwd=installed)
    needs = run("ldd", path, cwd="/")
    assert Path(path).parent == Path(run("./gpunet-config", "--libdir", cwd=installed))
    assert f"{Path(path).parent}/../lib/libgpunet.so.1" in needs and "not found" not in needs
