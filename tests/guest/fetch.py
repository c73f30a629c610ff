# SPDX-License-Identifier: MIT
"""Fetches QEMU, a kernel, busybox and DPDK from Debian into the user's cache, installing none."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Sequence

KERNEL_SUITE = "bookworm"
QEMU_SUITE = "trixie"  # its backports have a QEMU with vfio-user
PUBLIC_MIRROR = "http://deb.debian.org/debian"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
UNUSED_MODULES = ("sound", "drivers/gpu", "drivers/media", "drivers/net/wireless", "drivers/scsi")
DPDK_NEEDS = ("libbsd0", "libdbus-1-3", "libelf1", "libfdt1", "libjansson4", "libmd0", "libnuma1",
              "libpcap0.8")
STEP_SECONDS = 900


class GuestError(Exception):
    """Something kept the guest from doing its job. The message is for people."""


def call(command: Sequence[object], folder: Path | None = None) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True,
                              text=True, timeout=STEP_SECONDS, env={**os.environ, "LC_ALL": "C"})
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GuestError(f"cannot run {words[0]}: {error}") from error
    if done.returncode:
        raise GuestError(f"{' '.join(words)} failed:\n{done.stderr.strip()}")
    return done.stdout


def mirror() -> str:
    """The first of this machine's apt sources that is a main Debian archive."""
    if chosen := os.environ.get("BAREVERBS_DEBIAN_MIRROR"):
        return chosen
    sources = call(["apt-get", "update", "--print-uris", "-o", "Debug::NoLocking=1"])
    found = re.search(r"^'(\S+)/dists/(?:bookworm|trixie|forky|stable|testing|sid)/InRelease'",
                      sources, re.MULTILINE)
    return found[1] if found else PUBLIC_MIRROR


class Apt:
    """An apt with state of its own, which believes that no package is installed."""

    def __init__(self, folder: Path, suites: Sequence[str]) -> None:
        self.archives = folder / "cache/archives"
        self.settings = folder / "apt.conf"
        for empty in (self.archives / "partial", folder / "lists/partial", folder / "none"):
            empty.mkdir(parents=True)
        (folder / "status").touch()
        source = f"deb [arch=amd64 signed-by={KEYRING}] {mirror()}"
        (folder / "sources.list").write_text("".join(f"{source} {s} main\n" for s in suites))

        # The machine's proxies apply to us. Its hooks, which act on the machine, must not.
        self.settings.write_text(f"""
            #clear APT::Update;
            #clear APT::Default-Release;
            #clear Acquire::IndexTargets::deb::DEP-11;
            Dir::Etc::sourcelist "{folder}/sources.list";
            Dir::Etc::sourceparts "{folder}/none";
            Dir::Etc::preferences "{folder}/none/preferences";
            Dir::Etc::preferencesparts "{folder}/none";
            Dir::State "{folder}";
            Dir::State::lists "{folder}/lists";
            Dir::State::status "{folder}/status";
            Dir::Cache "{folder}/cache";
            Acquire::Languages "none";
            APT::Install-Recommends "false";
            """)
        self.get("update", "--error-on=any")

    def get(self, *arguments: str) -> None:
        call(["apt-get", "-c", self.settings, "-qy", *arguments], self.archives)

    def dependency(self, package: str) -> str:
        listing = call(["apt-cache", "-c", self.settings, "depends", package])
        if not (found := re.search(r"Depends: (\S+)", listing)):
            raise GuestError(f"{package} depends on nothing")
        return found[1]

    def unpack(self, root: Path) -> None:
        for package in sorted(self.archives.glob("*.deb")):
            call(["dpkg-deb", "-x", package, root])


def cached(name: str, fill: Callable[[Path, Path], None]) -> Path:
    """The folder `name` of the cache. `fill` gets a scratch folder and the one to fill."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bareverbs/guest"
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (cache / name).is_dir():
            print(f"guest: fetching {name} into {cache}", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=cache, prefix="partial-") as scratch:
                fill(Path(scratch), Path(scratch, "root"))
                Path(scratch, "root").rename(cache / name)
    return cache / name


def fetch_qemu(scratch: Path, root: Path) -> None:
    apt = Apt(scratch, [QEMU_SUITE, f"{QEMU_SUITE}-backports"])
    apt.get("install", "--download-only", "-t", f"{QEMU_SUITE}-backports", "qemu-system-x86")
    apt.unpack(root)


def has_vfio_user(program: str) -> bool:
    try:
        return "socket=" in call([program, "-device", "vfio-user-pci,help"])
    except GuestError:
        return False


def qemu() -> list[str]:
    """The command that starts a QEMU with vfio-user: the machine's own, if it is new enough."""
    if (program := shutil.which("qemu-system-x86_64")) and has_vfio_user(program):
        return [program]
    usr = cached("qemu", fetch_qemu) / "usr"
    libraries = usr / "lib/x86_64-linux-gnu"
    return ["env", f"QEMU_MODULE_DIR={libraries}/qemu", f"{libraries}/ld-linux-x86-64.so.2",
            "--library-path", str(libraries), f"{usr}/bin/qemu-system-x86_64",
            "-L", f"{usr}/share/qemu", "-L", f"{usr}/share/seabios"]


@dataclass(frozen=True)
class Kernel:
    root: Path

    @property
    def modules(self) -> Path:
        return next((self.root / "lib/modules").iterdir())

    @property
    def image(self) -> Path:
        return self.root / f"boot/vmlinuz-{self.modules.name}"

    @property
    def busybox(self) -> Path:
        return self.root / "bin/busybox"

    def load_order(self, names: Sequence[str]) -> list[Path]:
        """The files of these modules and of those they need, each after its own needs."""
        lines = (self.modules / "modules.dep").read_text().splitlines()
        rows = [line.replace(":", "").split() for line in lines]
        needs = {Path(row[0]).name.removesuffix(".ko"): row for row in rows}
        order: dict[Path, None] = {}

        def visit(name: str) -> None:
            file, *needed = needs[name]
            for other in needed:
                visit(Path(other).name.removesuffix(".ko"))
            order[self.modules / file] = None

        for name in names:
            visit(name)
        return list(order)


def fetch_kernel(scratch: Path, root: Path) -> None:
    apt = Apt(scratch, [KERNEL_SUITE])
    apt.get("download", apt.dependency("linux-image-amd64"), "busybox-static")
    apt.unpack(root)
    fetched = Kernel(root)
    for unused in UNUSED_MODULES:
        shutil.rmtree(fetched.modules / "kernel" / unused)
    call([fetched.busybox, "depmod", "-b", root, fetched.modules.name])


def kernel() -> Kernel:
    return Kernel(cached(f"linux-{KERNEL_SUITE}", fetch_kernel))


def fetch_dpdk(scratch: Path, root: Path) -> None:
    apt = Apt(scratch, [KERNEL_SUITE])
    apt.get("download", "dpdk-dev", "?name(^librte-.*23$)", *DPDK_NEEDS)
    apt.unpack(root)


def testpmd() -> list[str]:
    """The command that starts DPDK's testpmd. Installed, its package would bring 200 others."""
    root = cached(f"dpdk-{KERNEL_SUITE}", fetch_dpdk)
    libraries = root / "usr/lib/x86_64-linux-gnu"
    return ["env", f"LD_LIBRARY_PATH={libraries}:{root}/lib/x86_64-linux-gnu",
            f"{root}/usr/bin/dpdk-testpmd", "-d", "librte_mempool_ring.so.23"]
