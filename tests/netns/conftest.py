"""Fixtures for tests on the fabrics of tools/lab. They need root, and skip without it.

GPUNET_BUILD names the build directory. With GPUNET_TEST_STRICT set, a skip is a failure."""

import functools
import os
import random
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from bystander import Bystander
from harness import dpdk
from harness.fabric import ROOT, Fabric
from harness.perf import Perf, find_program, why_unusable
from harness.process import RunError

BUILD = Path(os.environ.get("GPUNET_BUILD", ROOT / "build")).resolve()
EXIT_SKIPPED = 77

# The client's back end, the server's, and the IP version.
PAIRINGS = [("xdp", "xdp", 4), ("udp", "udp", 6), ("xdp", "udp", 6), ("udp", "xdp", 4)]


def pytest_configure(config):
    config.addinivalue_line("markers", "long: in the meson suite of that name")
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    leaks = Path(__file__).with_name("leaks.supp")
    os.environ.setdefault("LSAN_OPTIONS", f"suppressions={leaks}:print_suppressions=0")
    # When meson ends a test that ran too long, its fabric must still be removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def pytest_sessionfinish(session, exitstatus):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if exitstatus == 0 and "skipped" in reporter.stats and "passed" not in reporter.stats:
        session.exitstatus = EXIT_SKIPPED


def skip_if(reason):
    if reason and os.environ.get("GPUNET_TEST_STRICT"):
        pytest.fail(f"a namespace test may not skip here: {reason}", pytrace=False)
    if reason:
        pytest.skip(reason)


@functools.cache
def why_no_fabrics():
    if os.geteuid() != 0:
        return "network namespaces need root"
    for name in ("ip", "tc", "nft", "ethtool", "ping"):
        if not shutil.which(name):
            return f"{name} is missing; 'tools/setup --for test' installs it"
    try:
        Fabric("pair").close()
    except RunError as error:
        return f"cannot raise a fabric: {error}"
    return ""


@functools.cache
def built(name):
    path = find_program(BUILD, name)
    skip_if("" if path else f"{name} is not built in {BUILD}")
    return path


@functools.cache
def why_no_xdp():
    return why_no_fabrics() or why_unusable(built("gpunet-perf"), "xdp")


@pytest.fixture
def program():
    """program(NAME) is the path of a program in the build directory."""
    return built


@pytest.fixture
def raise_fabric():
    """raise_fabric(SHAPE, **OPTIONS) is a harness.fabric.Fabric that lasts as long as the test."""
    skip_if(why_no_fabrics())
    fabrics = []

    def raise_one(shape, **options):
        fabrics.append(Fabric(shape, **options))
        return fabrics[-1]

    yield raise_one
    for fabric in fabrics:
        fabric.close()


@pytest.fixture
def pair(raise_fabric):
    return raise_fabric("pair")


@pytest.fixture
def ecmp(raise_fabric):
    """Hosts a0, a1, b0 and b1. TCP runs on a0's and b0's interfaces, and must not be disturbed."""
    fabric = raise_fabric("ecmp", hosts=2)
    with Bystander(fabric, ("a0", "b0")):
        yield fabric


@pytest.fixture
def perf_on():
    """perf_on(FABRIC, BACKEND, family=4, environment={}) is a harness.perf.Perf.

    BACKEND may also be dpdk-DRIVER."""

    def make(fabric, backend, **options):
        if backend.startswith("dpdk-"):
            built("libgpunet-dpdk.so")
            options["environment"] = dpdk.environment(backend.removeprefix("dpdk-"))
            backend = "dpdk"
        skip_if(why_no_xdp() if backend == "xdp" else "")
        return Perf(built("gpunet-perf"), fabric, backend, **options)

    return make


@pytest.fixture
def needs_xdp():
    skip_if(why_no_xdp())


@pytest.fixture(params=["xdp", "udp"])
def backend(request):
    skip_if(why_no_xdp() if request.param == "xdp" else "")
    return request.param


@pytest.fixture(params=PAIRINGS, ids=lambda pairing: "{}-to-{}-ipv{}".format(*pairing))
def ends(request, ecmp, perf_on):
    """A client's and a server's Perf on `ecmp`, in each pairing."""
    *backends, family = request.param
    return [perf_on(ecmp, name, family=family) for name in backends]


@pytest.fixture(scope="session")
def payload(tmp_path_factory):
    """A file of random bytes, whose size is no multiple of any packet or message size."""
    path = tmp_path_factory.mktemp("payload") / "sent"
    path.write_bytes(random.Random(1).randbytes(24_000_017))
    yield path
    path.unlink()


@pytest.fixture
def received(tmp_path):
    """Where a server can store what it gets."""
    yield tmp_path / "received"
    (tmp_path / "received").unlink(missing_ok=True)


@pytest.fixture
def public_directory(program):
    """Holds copies of gpunet-perf and the library, since the build may lie in a private home."""
    with tempfile.TemporaryDirectory() as name:
        shutil.copy(program("gpunet-perf"), name)
        shutil.copy(program("libgpunet.so.1"), name)
        os.chown(name, 65534, 65534)
        yield Path(name)
