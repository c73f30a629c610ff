# SPDX-License-Identifier: MIT
"""list, doctor, bind and unbind on made-up machines, in states that a guest cannot be put in.

The command runs in a mount namespace where /sys and /dev are folders of the test's own.
"""
import json
import os
import sys

import pytest

CARD = "0000:3b:00.0"
SIBLING = "0000:3b:00.1"


class Machine:
    def __init__(self, bareverbs, build, root):
        self.bareverbs, self.program, self.root = bareverbs, build / "cli/bareverbs", root
        self.pci = root / "sys/bus/pci"
        self.write("dev/vfio/vfio", "")
        self.write("sys/module/vfio_iommu_type1/uevent", "")
        (root / "dev/fd").symlink_to("/proc/self/fd")
        for driver in ("vfio-pci", "mlx5_core"):
            for action in ("bind", "unbind"):
                self.write(f"sys/bus/pci/drivers/{driver}/{action}", "")

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def add(self, pci, driver="vfio-pci", group=7, ids=(0x15b3, 0x101d), numa=1):
        folder = self.pci / "devices" / pci
        for name, value in dict(vendor=hex(ids[0]), device=hex(ids[1]), numa_node=numa,
                                driver_override="(null)").items():
            self.write(folder / name, f"{value}\n")
        if driver:
            (folder / "driver").symlink_to(f"../../drivers/{driver}")
        if group is not None:
            self.write(f"sys/kernel/iommu_groups/{group}/devices/{pci}", "")
            self.write(f"dev/vfio/{group}", "")
            (folder / "iommu_group").symlink_to(f"/sys/kernel/iommu_groups/{group}")
        return folder

    def name(self, pci, kind, name, flags="0x1002"):
        self.write(self.pci / "devices" / pci / kind / name / "flags", flags)
        self.write(f"sys/class/{kind}/{name}/uevent", "")
        (self.root / f"sys/class/{kind}/{name}/device").symlink_to(f"/sys/bus/pci/devices/{pci}")

    def spawn(self, *command):
        enter = 'mount -n --bind "$0/sys" /sys && mount -n --bind "$0/dev" /dev && exec "$@"'
        return self.bareverbs.spawn("unshare", "--user", "--map-root-user", "--mount", "sh", "-c",
                                    enter, self.root, *command)

    def cli(self, *arguments, check=True):
        return self.spawn(self.program, *arguments).wait(check=check)

    def failures(self, *arguments):
        process = self.cli("doctor", "--json", *arguments, check=False)
        report = json.loads(process.stdout)
        assert process.returncode == (not report["ok"])
        return {check["check"]: f"{check['detail']}; {check['cure']}" for check in report["checks"]
                if check["verdict"] == "failed" and check["subject"] != "host"}

    def files(self):
        return {path: path.read_text() for path in self.pci.rglob("*") if path.is_file()}


@pytest.fixture
def machine(bareverbs, build, tmp_path):
    return Machine(bareverbs, build, tmp_path)


def test_list_shows_connectx_functions_in_order_and_nothing_else(machine):
    machine.add("0000:af:00.0", driver=None, group=None, ids=(0x15b3, 0x1017), numa=-1)
    machine.add("0000:00:1f.0", ids=(0x8086, 0x101d))
    machine.add("0000:04:00.0", ids=(0x15b3, 0x1003))
    machine.add(CARD, driver="mlx5_core")
    machine.name(CARD, "net", 'e"th\\0é')
    machine.name(CARD, "infiniband", os.fsdecode(b"mlx\xff"))
    assert json.loads(machine.cli("list", "--json").stdout)["cards"] == [
        {"pci": CARD, "product": "ConnectX-6 Dx", "id": "15b3:101d", "driver": "mlx5_core",
         "iommu_group": 7, "numa_node": 1, "interfaces": ['e"th\\0é'], "rdma_devices": ["mlx?"]},
        {"pci": "0000:af:00.0", "product": "ConnectX-5", "id": "15b3:1017", "driver": None,
         "iommu_group": None, "numa_node": None, "interfaces": [], "rdma_devices": []}]
    assert machine.cli("list").stdout.splitlines()[2].split() == [
        "0000:af:00.0", "ConnectX-5", "-", "-", "-"]


def test_a_machine_without_cards_is_pointed_to_the_model(machine):
    assert json.loads(machine.cli("list", "--json").stdout) == {"cards": []}
    assert "bareverbs demo" in machine.cli("list").stdout
    assert "bareverbs demo" in machine.failures()["card"]


def test_a_card_that_is_ready_has_no_failure(machine):
    machine.add(CARD)
    machine.add("0000:3a:00.0", driver="pcieport", ids=(0x8086, 0x2030))
    assert machine.failures() == {}


@pytest.mark.parametrize("name", ["3b:00.0", "3B:00.0", CARD, "ens1f0", "mlx5_0"])
def test_a_card_goes_by_any_of_its_names(machine, name):
    machine.add(CARD, driver="mlx5_core")
    machine.name(CARD, "net", "ens1f0")
    machine.name(CARD, "infiniband", "mlx5_0")
    diagnosis = f"{CARD} is bound to mlx5_core; run `sudo bareverbs bind {CARD}`"
    assert machine.failures(name) == {"binding": diagnosis}
    assert diagnosis in machine.cli("run", "--device", name, "true", check=False).stderr


def test_a_card_whose_address_ends_anothers_is_not_dropped(machine):
    cards = [f"1{CARD}", CARD]
    for group, card in enumerate(cards):
        machine.add(card, group=group)
    process = machine.cli("run", "--device", cards[0], "--device", cards[1], "printenv",
                          "BAREVERBS_DEVICE")
    assert process.stdout == ",".join(cards) + "\n"


@pytest.mark.parametrize("words, expected", [
    (["bind", "00"], [CARD, SIBLING]),
    (["bind", "0000", ":"], ["3b:00.0", "3b:00.1"]),
    (["doctor", "0000", ":", "3b", ":", "00."], ["00.0", "00.1"]),
    (["run", "--device", "=", "0000", ":", "3"], ["3b:00.0", "3b:00.1"]),
])
def test_completion_goes_on_past_a_colon(machine, source, words, expected):
    """The words are as bash cuts them, and it replaces only what follows the last cut."""
    machine.add(CARD)
    machine.add(SIBLING)
    script = ('. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _bareverbs "$1"; '
              'echo "${COMPREPLY[@]}"')
    shell = machine.spawn("bash", "-c", script, source / "packaging/completion.bash",
                          machine.program, *words).wait()
    assert shell.stdout.split() == expected


def test_a_failed_open_gives_the_doctors_diagnosis(machine):
    machine.add(CARD, driver="mlx5_core")
    devinfo = machine.cli("run", "env", f"BAREVERBS_DEVICE={CARD}", "ibv_devinfo", check=False)
    assert devinfo.returncode and machine.failures()["binding"] in devinfo.stderr


@pytest.mark.parametrize("flags, verdict, words", [("0x1003", "ok", "up with an MTU of 9000"),
                                                   ("0x1002", "warning", "ip link set eth5 up")])
def test_doctor_knows_a_virtual_function_and_its_own_driver(machine, flags, verdict, words):
    machine.add(CARD, driver="mlx5_core")
    machine.name(CARD, "net", "eth5", flags)
    machine.write(machine.pci / "devices" / CARD / "net/eth5/mtu", "9000\n")
    folder = machine.add(SIBLING, driver="mlx5_vfio_pci", group=8, ids=(0x15b3, 0x101e))
    (folder / "physfn").symlink_to(f"../{CARD}")
    report = json.loads(machine.cli("doctor", "--json", SIBLING, check=False).stdout)
    checks = {check["check"]: check for check in report["checks"]}
    assert checks["binding"]["verdict"] == "ok"
    assert checks["vf"]["verdict"] == verdict and words in str(checks["vf"])


def test_doctor_names_a_missing_iommu(machine):
    machine.add(CARD, group=None)
    machine.add(SIBLING, group=0)
    (machine.root / "dev/vfio/0").rename(machine.root / "dev/vfio/noiommu-0")
    assert "has no IOMMU; enable VT-d" in machine.failures(CARD)["iommu"]
    assert list(machine.failures(SIBLING)) == ["iommu"]
    assert "no-IOMMU mode" in machine.failures(SIBLING)["iommu"]


@pytest.mark.parametrize("folder, module",
                         [("sys/bus/pci/drivers", "vfio-pci"), ("sys/module", "vfio_iommu_type1")])
def test_doctor_names_a_missing_module(machine, folder, module):
    machine.add(CARD, driver=None)
    (machine.root / folder / module).rename(machine.root / "away")
    assert f"modprobe {module}" in machine.failures()["module"]
    assert machine.cli("bind", "--dry-run", CARD).stdout.startswith(f"modprobe {module}\n")


@pytest.mark.parametrize("ids, driver, cure", [
    ((0x15b3, 0x101d), "mlx5_core", f"bareverbs bind {SIBLING}"),
    ((0x144d, 0xa808), "nvme", f"{SIBLING}/driver/unbind"),
])
def test_doctor_names_the_member_that_blocks_the_group(machine, ids, driver, cure):
    machine.add(CARD)
    machine.add(SIBLING, driver=driver, ids=ids)
    assert cure in machine.failures(CARD)["group"]


def test_doctor_names_a_node_that_a_container_lacks(machine):
    machine.add(CARD)
    (machine.root / "dev/vfio/7").unlink()
    assert "--device /dev/vfio/7" in machine.failures()["permissions"]


def test_bind_leaves_other_devices_alone(machine):
    machine.add(CARD, driver="nvme", ids=(0x144d, 0xa808))
    before = machine.files()
    for verb in ("bind", "unbind"):
        assert "not a ConnectX" in machine.cli(verb, "--force", CARD, check=False).stderr
    assert machine.files() == before


@pytest.mark.parametrize("obstacle, named", [("up", "ens1f0, which is up"), ("iommu", "no IOMMU"),
                                             ("vfs", "4 virtual functions")])
def test_bind_refuses_before_it_changes_anything(machine, obstacle, named):
    folder = machine.add(CARD, driver="mlx5_core", group=None if obstacle == "iommu" else 7)
    machine.name(CARD, "net", "ens1f0", "0x1003" if obstacle == "up" else "0x1002")
    machine.write(folder / "sriov_numvfs", "4" if obstacle == "vfs" else "0")
    before = machine.files()
    process = machine.cli("bind", CARD, check=False)
    assert process.returncode == 1 and named in process.stderr and machine.files() == before


def test_a_dry_run_prints_the_steps_that_a_real_one_takes(machine):
    folder = machine.add(CARD, driver="mlx5_core")
    before = machine.files()
    steps = machine.cli("bind", CARD, "--dry-run").stdout
    assert machine.files() == before and len(steps.splitlines()) == 3
    assert machine.cli("bind", CARD).stdout.startswith(steps)
    assert {path: text for path, text in machine.files().items() if text != before[path]} == {
        machine.pci / "drivers/mlx5_core/unbind": f"{CARD}\n",
        folder / "driver_override": "vfio-pci\n",
        machine.pci / "drivers/vfio-pci/bind": f"{CARD}\n"}


def test_the_holder_is_named_and_blocks_an_unbind(machine):
    group = 100000 + os.getpid()
    machine.add(CARD, group=group)
    script = (f"import subprocess, sys; node = open('/dev/vfio/{group}'); "
              "[subprocess.run([sys.argv[1], verb, sys.argv[2]]) for verb in ('doctor', 'unbind')]")
    before = machine.files()
    holder = machine.spawn(sys.executable, "-c", script, machine.program, CARD).wait()
    assert f"kill {holder.pid}" in holder.stdout and f"process {holder.pid} holds" in holder.stderr
    assert machine.files() == before


def test_a_holders_name_cannot_steer_the_doctors_terminal(machine):
    group = 100000 + os.getpid()
    machine.add(CARD, group=group)
    script = f'exec 3</dev/vfio/{group}; printf "a\\033[2Jb" >/proc/$$/comm; "$0" doctor 3<&-; :'
    assert "(a?[2Jb) holds" in machine.spawn("sh", "-c", script, machine.program).wait().stdout
