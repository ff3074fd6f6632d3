"""tools/setup, in a scratch tree and with stand-ins for the package manager and the build."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
IS_ROOT = os.geteuid() == 0
USER = 65534 if IS_ROOT else os.geteuid()

STAND_INS = {
    "dpkg-query": '[[ " $MISSING " == *" $3 "* ]] || echo install ok installed',
    "apt-cache": "echo Candidate: 1",
    "apt-get": "exit 1",
    "sudo": "exit 1",
    "meson": 'mkdir -p "$2" && touch "$2/build.ninja"',
    "ninja": 'touch "$2/built"',
}


@pytest.fixture
def tree():
    # Another user cannot reach into pytest's own directories.
    with tempfile.TemporaryDirectory() as name:
        tree = Path(name)
        (tree / "tools/harness").mkdir(parents=True)
        for script in "tools/setup", "tools/harness/hand-back":
            shutil.copy(ROOT / script, tree / script)
        for command, body in STAND_INS.items():
            (tree / command).write_text(f"#!/bin/bash\n{body}\n")
            (tree / command).chmod(0o755)
        os.chown(tree, USER, -1)
        yield tree


def set_up(tree, user, **variables):
    return subprocess.run(
        [tree / "tools/setup"],
        env={"PATH": f"{tree}:/usr/bin:/bin", **variables},
        user=user,
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )


def test_a_user_who_cannot_install_a_feature_builds_without_it(tree):
    done = set_up(tree, USER, MISSING="libdpdk-dev libibverbs-dev")
    assert done.returncode == 0, done.stderr
    assert "does without libdpdk-dev libibverbs-dev" in done.stderr
    assert (tree / "build/built").exists()


def test_a_user_who_cannot_install_a_needed_package_is_given_the_command(tree):
    done = set_up(tree, USER, MISSING="libdpdk-dev libisal-dev")
    assert done.returncode == 1
    assert "apt-get install libdpdk-dev libisal-dev" in done.stderr
    assert not (tree / "build").exists()


@pytest.mark.skipif(not IS_ROOT, reason="needs root")
@pytest.mark.parametrize(("caller", "owner"), [(USER, USER), (USER - 1, 0)])
def test_a_build_under_sudo_goes_to_the_caller_if_the_tree_is_theirs(tree, caller, owner):
    done = set_up(tree, 0, SUDO_UID=str(caller), SUDO_GID=str(caller))
    assert done.returncode == 0, done.stderr
    assert {path.stat().st_uid for path in (tree / "build", tree / "build/built")} == {owner}
    assert (tree / "tools/setup").stat().st_uid == 0
