# SPDX-License-Identifier: MIT
"""A QEMU guest that sees the host's files and has the modelled card, and the jobs that run in it.

    with Guest(Setup(driver="vfio")) as guest:
        print(guest.run("ibv_devinfo").stdout)
"""

import os
import select
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from json import dumps
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

import fetch
from fetch import GuestError

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("BAREVERBS_BUILD", HERE.parent.parent / "build")).resolve()
CLI = BUILD / "cli/bareverbs"
CARD = "0000:01:00.0"  # in the guest
AGENT = -1  # the job whose end means that the guest is ready
BOOT_SECONDS = 300
JOB_SECONDS = 300
BOOT_MODULES = ("virtio_pci", "9pnet_virtio", "9p", "overlay", "virtio_console")
KERNEL_OPTIONS = ("console=ttyS0 quiet panic=-1 intel_iommu=on iommu.strict=1 mitigations=off "
                  "cryptomgr.notests no_timer_check tsc=reliable log_buf_len=4M")
PATH = "/run/guest/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

DRIVERS = {
    "none": "",
    "vfio": f"""
        modprobe vfio_iommu_type1
        modprobe vfio-pci
        echo vfio-pci >/sys/bus/pci/devices/{CARD}/driver_override
        echo {CARD} >/sys/bus/pci/drivers/vfio-pci/bind
        """,
    "kernel": f"""
        modprobe mlx5_core
        modprobe mlx5_ib
        modprobe ib_uverbs
        for interface in /sys/bus/pci/devices/{CARD}/net/*; do
            test ! -e $interface || ip link set $(basename $interface) up
        done
        for _ in $(seq 300); do
            grep -qs ACTIVE /sys/bus/pci/devices/{CARD}/infiniband/*/ports/1/state && exit
            sleep 0.1
        done
        echo "the port did not become active" >&2
        dmesg | tail -n 40 >&2
        exit 1
        """,
}


class GuestTimeout(GuestError):
    pass


@dataclass(frozen=True)
class Setup:
    driver: str = "vfio"  # a key of DRIVERS
    card: bool = True
    options: Sequence[str] = ()  # for `bareverbs serve`
    shares: Sequence[Path] = ()  # writable, and at the same path in the guest
    tap: str | None = None  # the host's end of the guest's eth0
    address: str | None = None  # of eth0, with its prefix length
    prefix: Sequence[str] = ()  # QEMU and the server run under this, such as nsenter
    cpus: int = 2
    memory_mib: int = 2048
    accel: str | None = None  # "kvm" or "tcg"; by default, KVM if it works
    qemu_options: Sequence[str] = ()
    kernel_options: Sequence[str] = ()


def cpio(files: Mapping[str, bytes]) -> bytes:
    """An initramfs of executable files, in the "newc" format."""
    archive = bytearray()
    for number, (name, data) in enumerate([*files.items(), ("TRAILER!!!", b"")], 1):
        fields = (number, 0o100755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
        header = "070701" + "".join(f"{field:08x}" for field in fields) + name + "\0"
        for part in (header.encode(), data):
            archive += part + bytes(-len(part) % 4)
    return bytes(archive)


def escape(value: object) -> str:
    """A value inside one of QEMU's lists of options."""
    return str(value).replace(",", ",,")


def export_folder(tag: str, folder: object, extra: str = "") -> list[str]:
    return ["-fsdev",
            f"local,id={tag},path={escape(folder)},security_model=none,multidevs=remap{extra}",
            "-device", f"virtio-9p-pci,fsdev={tag},mount_tag={tag}"]


def read_text(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def kvm_works() -> bool:
    """Without the processor's help, a /dev/kvm can run only kernels that were built for it."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return os.access("/dev/kvm", os.R_OK | os.W_OK) and bool(flags & {"vmx", "svm"})


class Job:
    """A command in the guest. Its output grows in files on the host."""

    def __init__(self, guest: "Guest", number: int, words: Sequence[str]) -> None:
        self.guest, self.number, self.words = guest, number, words
        self.files = [guest.folder / f"jobs/{number}.{stream}" for stream in ("out", "err")]

    @property
    def stdout(self) -> str:
        return read_text(self.files[0])

    @property
    def stderr(self) -> str:
        return read_text(self.files[1])

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    @property
    def returncode(self) -> int | None:
        """As a shell gives it: 128 and its number, for a signal."""
        if self.number not in self.guest.statuses:
            self.guest.listen(0)
        return self.guest.statuses.get(self.number)

    def __repr__(self) -> str:
        status = self.guest.statuses.get(self.number)
        return f"{shlex.join(self.words)}\nstatus {status}\n{self.output[-6000:]}"

    def send_signal(self, number: int) -> None:
        self.guest.order(f"signal {self.number} {int(number)}")

    def wait_until(self, condition: str | Callable[[], bool],
                   timeout: float = JOB_SECONDS) -> "Job":
        """Waits, while the job runs, for `condition()` or for a string in its output."""
        deadline = time.monotonic() + timeout
        while True:
            ended = self.returncode is not None
            if condition in self.output if isinstance(condition, str) else condition():
                return self
            if ended:
                raise GuestError(f"waited in vain for {condition!r}: {self!r}")
            if time.monotonic() > deadline:
                self.send_signal(signal.SIGKILL)
                raise GuestTimeout(f"still running after {timeout:g} s: {self!r}")
            self.guest.listen(0.05)

    def wait(self, timeout: float = JOB_SECONDS, check: bool = True) -> "Job":
        self.wait_until(lambda: self.returncode is not None, timeout)
        if check and self.returncode:
            raise GuestError(repr(self))
        return self


class Guest:
    """Boots on entering a `with`, and is gone after it. All that it writes is lost, but for
    the shared folders."""

    def __init__(self, setup: Setup = Setup()) -> None:
        self.setup = setup
        self.jobs: list[Job] = []
        self.statuses: dict[int, int] = {}
        self.halted = False
        self._cleanup = ExitStack()
        self._received = b""
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> "Guest":
        with ExitStack() as self._cleanup:
            self.folder = Path(self._cleanup.enter_context(
                tempfile.TemporaryDirectory(prefix="bareverbs-guest-")))
            (self.folder / "jobs").mkdir()
            self._boot()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def halt(self) -> None:
        """Pulls the plug early. The logs and the jobs' output stay until the `with` ends."""
        self.halted = True
        for process in reversed(self._processes.values()):
            self._end(process)

    @property
    def server_log(self) -> str:
        """What the model has said: its trace, and the rules that the guest broke."""
        return read_text(self.folder / "server.log")

    @property
    def console(self) -> str:
        """The kernel's errors and QEMU's. It outlives a panic, unlike kernel_log()."""
        return read_text(self.folder / "qemu.log")

    def kernel_log(self, *options: str) -> str:
        return self.call("dmesg", *options).stdout

    def complaints(self) -> list[str]:
        """The kernel's warnings and errors since the last call, which empties its log."""
        lines = self.kernel_log("--read-clear", "--level=emerg,alert,crit,err,warn").splitlines()

        # This one says only that the host was busy.
        return [line for line in lines if "hrtimer: interrupt took" not in line]

    def spawn(self, *command: object, env: Mapping[str, object] | None = None) -> Job:
        """Starts any command as root, in the host's current folder."""
        job = Job(self, len(self.jobs), [str(word) for word in command])
        settings = {"PATH": PATH, "HOME": Path.home(), "PYTHONDONTWRITEBYTECODE": 1,
                    "BAREVERBS_BUILD": BUILD, **(env or {})}

        # env would take a command with "=" in its name for a setting.
        words = ["/usr/bin/env", "-i", "--default-signal", "--",
                 *(f"{name}={value}" for name, value in settings.items()),
                 "/bin/sh", "-c", 'exec "$@"', "guest", *job.words]
        script = f"cd {shlex.quote(os.getcwd())} 2>/dev/null || cd /\nexec {shlex.join(words)}\n"
        (self.folder / f"jobs/{job.number}.sh").write_bytes(os.fsencode(script))
        self.jobs.append(job)
        self.order(f"start {job.number}")
        return job

    def start(self, *command: object, **keywords: Any) -> Job:
        """Starts a verbs program: on our driver if the card is on vfio-pci, or else as it is."""
        wrapper = [CLI, "run", "--device", CARD, "--"] if self.setup.driver == "vfio" else []
        return self.spawn(*wrapper, *command, **keywords)

    def call(self, *command: object, timeout: float = JOB_SECONDS, check: bool = True,
             **keywords: Any) -> Job:
        return self.spawn(*command, **keywords).wait(timeout, check)

    def run(self, *command: object, timeout: float = JOB_SECONDS, check: bool = True,
            **keywords: Any) -> Job:
        return self.start(*command, **keywords).wait(timeout, check)

    def shell(self, script: str, **keywords: Any) -> Job:
        return self.call("sh", "-ec", script, **keywords)

    def order(self, line: str) -> None:
        try:
            self._control.sendall(line.encode() + b"\n")
        except OSError as error:
            raise self._obituary("qemu") from error

    def listen(self, seconds: float) -> None:
        """Notes the jobs that have ended, waiting so long for one."""
        if select.select([self._control], [], [], seconds)[0]:
            try:
                news = self._control.recv(4096)
            except ConnectionResetError:
                news = b""
            if not news:
                raise self._obituary("qemu")
            *lines, self._received = (self._received + news).split(b"\n")
            for number, status in map(bytes.split, lines):
                self.statuses[int(number)] = int(status)
        if "server" in self._processes and self._processes["server"].poll() is not None:
            raise self._obituary("server")

    def _obituary(self, name: str) -> GuestError:
        log = read_text(self.folder / f"{name}.log")
        return GuestError(f"{name} has stopped; its last words:\n{log[-6000:]}")

    def _launch(self, name: str, command: Sequence[object], **keywords: Any) -> None:
        """Starts a process on the host that does not outlive this one."""
        words = [*self.setup.prefix, "setpriv", "--pdeathsig", "TERM", *command]
        with open(self.folder / f"{name}.log", "wb") as log:
            process = subprocess.Popen([str(word) for word in words], stdin=subprocess.DEVNULL,
                                       stdout=log, stderr=log, start_new_session=True, **keywords)
        self._processes[name] = process
        self._cleanup.callback(self._end, process)

    @staticmethod
    def _end(process: "subprocess.Popen[bytes]") -> None:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()

    def _serve(self) -> list[str]:
        """Starts the model, and returns the options that plug it in."""
        path = self.folder / "card"
        if not CLI.exists():
            raise GuestError(f"{CLI} is missing; run `make`")
        self._launch("server", [CLI, "serve", "--socket", path, *self.setup.options])
        deadline = time.monotonic() + BOOT_SECONDS
        while "listening on" not in self.server_log:
            if self._processes["server"].poll() is not None or time.monotonic() > deadline:
                raise self._obituary("server")
            time.sleep(0.01)
        device = {"driver": "vfio-user-pci", "bus": "rp", "x-msg-timeout": 60000,
                  "socket": {"type": "unix", "path": str(path)}}
        return ["-device", "pcie-root-port,id=rp,chassis=1", "-device", dumps(device)]

    def _write_initramfs(self, kernel: fetch.Kernel) -> Path:
        mounts = "".join(f"mount_9p share{i} {shlex.quote(f'/new{folder.resolve()}')} cache=mmap; "
                         for i, folder in enumerate(self.setup.shares))
        settings = f"modules={shlex.quote(str(kernel.modules))}\nshare_folders() {{ {mounts}:; }}\n"
        files = {"init": HERE / "init", "agent": HERE / "agent", "busybox": kernel.busybox}
        files |= {f"module-{i:02}": file for i, file in enumerate(kernel.load_order(BOOT_MODULES))}
        contents = {name: file.read_bytes() for name, file in files.items()}
        initramfs = self.folder / "initramfs"
        initramfs.write_bytes(cpio({**contents, "settings": os.fsencode(settings)}))
        return initramfs

    def _machine(self, kernel: fetch.Kernel, control: int) -> list[object]:
        setup = self.setup
        usable = ["kvm"] if kvm_works() else []
        chosen = setup.accel or os.environ.get("BAREVERBS_TEST_ACCEL")
        options: list[object] = [
            "-nodefaults", "-display", "none", "-no-reboot", "-nic", "none", "-serial", "stdio",
            "-cpu", "max", "-smp", setup.cpus, "-m", f"{setup.memory_mib}M",
            "-machine", "q35,memory-backend=ram,kernel-irqchip=split,sata=off,smbus=off",
            "-object", f"memory-backend-memfd,id=ram,size={setup.memory_mib}M,share=on",
            "-device", "intel-iommu,intremap=on,caching-mode=on",
            "-kernel", kernel.image, "-initrd", self._write_initramfs(kernel),
            "-append", " ".join([KERNEL_OPTIONS, *setup.kernel_options]),
            "-chardev", f"socket,id=control,fd={control}",
            "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=control",
            *export_folder("root", "/", ",readonly=on"),
            *export_folder("jobs", self.folder / "jobs"),
        ]
        for accelerator in [chosen] if chosen else [*usable, "tcg"]:
            options += ["-accel", accelerator]
        for i, folder in enumerate(setup.shares):
            options += export_folder(f"share{i}", folder.resolve())
        if setup.tap:
            options += ["-netdev", f"tap,id=net,ifname={escape(setup.tap)},script=no,downscript=no",
                        "-device", "virtio-net-pci,netdev=net,romfile="]
        return options

    def _boot(self) -> None:
        setup, qemu, kernel = self.setup, fetch.qemu(), fetch.kernel()
        card = self._serve() if setup.card else []
        self._control, theirs = socket.socketpair()
        self._cleanup.callback(self._control.close)
        with theirs:
            self._launch("qemu", [*qemu, *self._machine(kernel, theirs.fileno()), *card,
                                  *setup.qemu_options], pass_fds=[theirs.fileno()])
        self._await_agent()
        script = ""
        if setup.tap:
            script += "modprobe virtio_net\nip link set eth0 up\n"
        if setup.address:
            script += f"ip address add {shlex.quote(setup.address)} dev eth0\n"
        job = self.shell(script + (DRIVERS[setup.driver] if setup.card else ""), check=False)
        if job.returncode:
            raise GuestError(f"cannot set the guest up:\n{job.output}{self.server_log[-6000:]}")

    def _await_agent(self) -> None:
        deadline = time.monotonic() + BOOT_SECONDS
        while AGENT not in self.statuses:
            if time.monotonic() > deadline:
                raise GuestError(f"the guest did not boot in {BOOT_SECONDS} s:\n{self.console}")
            self.listen(0.1)
