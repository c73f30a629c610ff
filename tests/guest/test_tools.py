# SPDX-License-Identifier: MIT
"""list, doctor, bind and unbind against a real kernel's sysfs: a bare server, step by step."""
import json
import signal

import pytest

from machine import CARD, CLI

DEVICE = f"/sys/bus/pci/devices/{CARD}"
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


@pytest.fixture(scope="module")
def guest(boot):
    guest = boot(driver="kernel")
    guest.shell(f"mkdir /run/tools; cp '{CLI}' /run/tools")
    return guest


def cli(guest, *arguments, user=(), check=True):
    return guest.call(*user, "/run/tools/bareverbs", *arguments, check=check)


def card(guest):
    found, = json.loads(cli(guest, "list", "--json").stdout)["cards"]
    return found


def failures(guest, user=()):
    checks = json.loads(cli(guest, "doctor", "--json", user=user, check=False).stdout)["checks"]
    return {check["check"]: check["cure"] for check in checks if check["verdict"] == "failed"}


def state(guest):
    return guest.shell(f"basename $(readlink {DEVICE}/driver); cat {DEVICE}/driver_override"
                       ).stdout.split()


@pytest.fixture
def on_vfio(guest):
    cli(guest, "bind", CARD)


def test_list_and_doctor_describe_a_card_that_the_kernel_drives(guest):
    found = card(guest)
    group = guest.shell(f"basename $(readlink {DEVICE}/iommu_group)").stdout
    assert (found["pci"], found["driver"], found["iommu_group"]) == (CARD, "mlx5_core", int(group))
    assert len(found["rdma_devices"]) == 1
    assert failures(guest) == {"module": "run `sudo modprobe vfio-pci`",
                               "binding": f"run `sudo bareverbs bind {CARD}`"}


def test_a_dry_run_and_an_ordinary_user_change_nothing(guest):
    assert "vfio-pci/bind" in cli(guest, "bind", "--dry-run", CARD, user=NOBODY).stdout
    assert "only root" in cli(guest, "bind", CARD, user=NOBODY, check=False).stderr
    assert state(guest) == ["mlx5_core", "(null)"]


def test_a_bind_that_fails_halfway_puts_the_card_back(guest):
    broken = guest.shell(f"""
        modprobe vfio-pci
        exec unshare --mount sh -c 'mount --bind /dev/full /sys/bus/pci/drivers/vfio-pci/bind &&
                                    /run/tools/bareverbs bind {CARD}'""", check=False)
    assert broken.returncode == 1 and "is as it was" in broken.stderr, broken
    assert "mlx5_core/unbind" in broken.stdout
    assert state(guest) == ["mlx5_core", "(null)"]


def test_after_bind_the_card_passes_doctor_and_selftest(guest):
    cli(guest, "bind", card(guest)["rdma_devices"][0])
    assert state(guest) == ["vfio-pci", "vfio-pci"]
    assert "already" in cli(guest, "bind", "01:00.0").stdout
    assert failures(guest) == {}
    info = json.loads(cli(guest, "info", "--json", "--device", CARD).stdout)
    assert (info["card"]["name"], info["card"]["pci"]) == ("vfio0", CARD)
    report = json.loads(cli(guest, "selftest", "--json", "--device", CARD).stdout)
    assert {step["result"] for step in report["steps"]} == {"ok"}


def test_traffic_can_be_required_of_a_card_on_vfio(guest, on_vfio, build):
    for orders, status in ("open loop", 1), ("open loop write _exit 0", 0):
        assert guest.call(CLI, "run", "--device", CARD, "--require-traffic",
                          build / "tests/interop/puppet", orders, check=False).returncode == status


def test_the_cures_let_an_ordinary_user_open_the_card(guest, on_vfio):
    cures = failures(guest, NOBODY)
    assert set(cures) == {"permissions", "memlock"}
    assert cures["permissions"] in cli(guest, "info", "--device", CARD, user=NOBODY,
                                       check=False).stderr
    commands = [cure.split("`")[1].removeprefix("sudo ") for cure in cures.values()]
    as_user = " ".join([*NOBODY, "/run/tools/bareverbs"])
    guest.shell("\n".join([*commands, f"{as_user} doctor", f"{as_user} info --device {CARD}"]))


def test_the_holder_is_named_and_unbind_waits_for_permission(guest, on_vfio):
    holder = guest.spawn(CLI, "run", "--device", CARD, "--", "sh", "-c",
                         "echo $$; exec stdbuf -oL ibv_asyncwatch").wait_until("async event FD")
    pid = holder.stdout.split()[0]
    assert f"kill {pid}" in failures(guest)["holder"]
    assert f"process {pid} holds" in cli(guest, "unbind", CARD, check=False).stderr
    assert state(guest) == ["vfio-pci", "vfio-pci"]
    holder.send_signal(signal.SIGKILL)
    holder.wait(check=False)


def test_unbind_gives_the_card_back_to_the_kernel(guest, on_vfio):
    cli(guest, "unbind", CARD)
    assert state(guest) == ["mlx5_core", "(null)"]
    assert len(card(guest)["rdma_devices"]) == 1
