"""Where the wheel keeps its shared libraries."""

from pathlib import Path

from ._native import PACKAGE


def packaged(relative: str, remedy: str = "") -> Path:
    if not (PACKAGE / "lib").is_dir():
        raise FileNotFoundError(f"{PACKAGE} is not from a wheel, so it has no {relative}")
    if not (PACKAGE / relative).exists():
        raise FileNotFoundError(f"this gpunet was built without {relative}{remedy}")
    return PACKAGE / relative


def library_directory() -> Path:
    return packaged("lib")


def nccl_plugin_path() -> Path:
    """For NCCL_NET_PLUGIN."""
    return packaged("lib/libnccl-net-gpunet.so")


def mpi_preload_path() -> Path:
    """For LD_PRELOAD."""
    return packaged("lib/libgpunet-mpi.so", "; install MPI's headers, and build it again")
