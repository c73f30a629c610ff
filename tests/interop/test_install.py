# SPDX-License-Identifier: MIT
"""Installing, and then using the result as an ordinary user who cannot see the checkout."""
import os
import shutil
import tempfile
from pathlib import Path

import pytest

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
EXAMPLE = "rdma_write.c"


@pytest.fixture
def home():
    """A folder that anyone may use, which pytest's own are not."""
    with tempfile.TemporaryDirectory(prefix="bareverbs-install-") as name:
        os.chmod(name, 0o777)
        yield Path(name)


def use(bareverbs, source, home, prefix, **env):
    """Runs the demo and an unmodified program, then builds an example and runs that."""
    env |= {"PATH": f"{prefix}/bin:/usr/bin:/bin", "HOME": home, "XDG_RUNTIME_DIR": "",
            "PKG_CONFIG_PATH": next(prefix.glob("lib/**/pkgconfig"))}

    def shell(script):
        user = NOBODY if os.geteuid() == 0 else []
        return bareverbs.call(*user, "sh", "-ec", script, env=env, cwd=home).stdout

    shutil.copy(source / "examples" / EXAMPLE, home)
    (home / EXAMPLE).chmod(0o644)
    assert "verified every byte" in shell("bareverbs demo")
    assert "model0" in shell("bareverbs run -- ibv_devices")
    assert shell("bareverbs run --stock -- printenv LD_PRELOAD").startswith(str(prefix))
    assert "selftest" in shell("man 1 bareverbs") and "bareverbs_owns" in shell("man 3 bareverbs")
    assert (prefix / "share/bash-completion/completions/bareverbs").is_file()
    assert (prefix / "lib/systemd/system/bareverbs-share@.service").is_file()
    shell(f"cc -include bareverbs.h -o example {EXAMPLE} $(pkg-config --cflags --libs bareverbs)")
    assert f"=> {prefix}/" in shell("ldd example | grep libbareverbs")
    shell(f"BAREVERBS_DEVICE=model BAREVERBS_FABRIC={bareverbs.fabric} ./example")


def test_the_package_satisfies_lintian_and_works(bareverbs, source, build, home):
    bareverbs.call(source / "packaging/make-deb", build, home)
    package, = home.glob("*.deb")
    bareverbs.call("lintian", "--allow-root", "--fail-on", "error,warning", package, timeout=300)

    # dpkg installs it under a root of its own, where the host's packages satisfy it.
    root = home / "root"
    (root / "var/lib/dpkg").mkdir(parents=True)
    shutil.copy("/var/lib/dpkg/status", root / "var/lib/dpkg")
    bareverbs.call("dpkg", f"--root={root}", f"--log={home}/log", "--force-not-root,bad-path",
                   "--no-triggers", "--install", package)
    use(bareverbs, source, home, root / "usr", LD_LIBRARY_PATH=root / "usr/lib")


def test_a_clone_installs_a_tree_that_can_be_moved(bareverbs, source, home, tmp_path):
    # The repository is made from the files as they are now, committed or not.
    shutil.copytree(source, tmp_path / "origin", ignore=shutil.ignore_patterns(".git", "build*"))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Snapshot"]):
        bareverbs.call(*git, "-C", tmp_path / "origin", *command,
                       env={"GIT_CONFIG_GLOBAL": "/dev/null"})
    clone = tmp_path / "a clone"
    bareverbs.call(*git, "clone", f"file://{tmp_path}/origin", clone)
    bareverbs.call("make", "-C", clone, "install", f"PREFIX={home}/first place",
                   "MESON_FLAGS=-Dbuildtype=plain", env={"MAKEFLAGS": ""}, timeout=500)
    shutil.rmtree(clone)

    assert "model0" in bareverbs.call(home / "first place/bin/bareverbs", "run", "--fabric",
                                      bareverbs.fabric, "ibv_devices").stdout
    use(bareverbs, source, home, (home / "first place").rename(home / "moved"))
