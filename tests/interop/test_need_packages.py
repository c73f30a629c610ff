# SPDX-License-Identifier: MIT
"""What a user is told on a system that lacks something, or has too old a version."""
import os
import shutil

import pytest

TOOLS = "bash cc cut dirname grep head sed sort ninja meson pkg-config python3 as ld".split()


@pytest.fixture
def path(tmp_path):
    """A PATH with the tools of a build, and no apt."""
    (tmp_path / "bin").mkdir()
    for tool in TOOLS:
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool, path=os.defpath))
    return tmp_path / "bin"


@pytest.fixture
def old_rdma_core(tmp_path):
    for name in "libibverbs", "libmlx5":
        (tmp_path / f"{name}.pc").write_text(f"Name: {name}\nDescription: x\nVersion: 1.14.39.0\n")
    return {"PKG_CONFIG_PATH": tmp_path}


@pytest.fixture
def need(bareverbs, source, path):
    return lambda *jobs, **env: bareverbs.call(source / "scripts/need-packages", *jobs,
                                               env={"PATH": path, **env}, check=False)


def test_without_apt_a_system_that_has_everything_is_told_nothing(need):
    done = need("build")
    assert (done.returncode, done.output) == (0, "")


def test_without_apt_what_the_build_lacks_is_named_and_stops_it(need, path, tmp_path):
    (path / "ninja").unlink()
    done = need("build", PKG_CONFIG_LIBDIR=tmp_path)
    assert done.returncode == 1 and "meson" not in done.stderr
    assert "the command ninja (Debian's ninja-build)" in done.stderr
    assert "the library libmlx5 (Debian's ibverbs-providers)" in done.stderr


def test_without_apt_what_only_tests_lack_is_named_and_the_build_goes_on(need):
    done = need("build", "test")
    assert done.returncode == 0 and "the command tshark" in done.stderr
    assert not any(word in done.stderr for word in ("cmocka", "pytest", "linux-headers"))


def test_old_versions_get_one_message_that_names_those_needed(need, path, old_rdma_core):
    assert need("build", **old_rdma_core).stderr.startswith(
        "bareverbs needs rdma-core 44 or later (this is 39).")
    (path / "meson").unlink()
    (path / "meson").write_text("#!/bin/sh\necho 0.61.2\n")
    (path / "meson").chmod(0o755)
    done = need("build", **old_rdma_core)
    assert done.returncode == 1 and len(done.output.splitlines()) == 1
    assert "Meson 1.0 or later (this is 0.61.2), and rdma-core 44 or later" in done.stderr


def test_meson_by_itself_refuses_an_old_rdma_core(bareverbs, source, tmp_path, old_rdma_core):
    done = bareverbs.call("meson", "setup", tmp_path / "build", source, env=old_rdma_core,
                          check=False)
    assert done.returncode == 1 and "needs rdma-core 44 or later, and this is 39" in done.output
