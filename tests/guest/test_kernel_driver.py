# SPDX-License-Identifier: MIT
"""Linux's own mlx5_core and mlx5_ib drive the model, with the system's libmlx5 on top."""
import json
import re
import sys
from pathlib import Path

import pytest

from machine import CARD

INTEROP = Path(__file__).resolve().parent.parent / "interop"
sys.path.append(str(INTEROP))
import pyverbs_suite  # noqa: E402

DEVICE = "mlx5_0"
PORT = f"/sys/class/infiniband/{DEVICE}/ports/1"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
def guest(boot, shared):
    """The log is emptied first, so that all it holds is about the card."""
    guest = boot(driver="none", shares=[shared])
    guest.shell("dmesg --clear; modprobe -a mlx5_core mlx5_ib ib_uverbs")
    return guest


@pytest.fixture(autouse=True)
def the_kernel_has_no_complaint(guest):
    yield
    assert guest.complaints() == []


def assert_active(guest):
    assert guest.call("cat", f"{PORT}/state").stdout.strip() == "4: ACTIVE"


def test_the_driver_probes_the_card(guest):
    log = guest.kernel_log()
    assert f"mlx5_core {CARD}: firmware version: 22." in log
    assert_active(guest)
    assert re.search(r"vendor_part_id:\s+4125", guest.call("ibv_devinfo", "-v").stdout)


def test_the_driver_unloads_and_loads_again(guest):
    guest.shell(f"rmmod mlx5_ib mlx5_core; test ! -e {PORT}; modprobe -a mlx5_core mlx5_ib")
    assert_active(guest)


def test_the_driver_comes_back_from_a_function_reset(guest):
    driver = "/sys/bus/pci/drivers/mlx5_core"
    guest.shell(f"echo {CARD} >{driver}/unbind; echo 1 >/sys/bus/pci/devices/{CARD}/reset; "
                f"echo {CARD} >{driver}/bind")
    assert_active(guest)


def test_the_connection_manager_announces_itself(guest):
    def announced():
        return int(guest.call("cat", f"{PORT}/cap_mask").stdout, 16) >> 16 & 1

    guest.call("modprobe", "ib_cm")
    assert announced()
    guest.call("rmmod", "ib_cm")
    assert not announced()


@pytest.mark.parametrize("program", ["ibv_rc_pingpong", "ibv_ud_pingpong"])
def test_pingpong(guest, program):
    command = [program, "--chk", "--events", "--iters", 200]
    server = guest.spawn(*command)
    server.wait_until(lambda: ":18515" in guest.call("ss", "-ltn").stdout)
    client = guest.call(*command, "127.0.0.1")
    for side in (server.wait(), client):
        assert "200 iters in" in side.stdout
        assert "invalid data" not in side.output


@pytest.mark.parametrize("group", ["verbs", "odp"])
def test_rdma_cores_own_tests_pass(guest, group):
    job = guest.call(INTEROP / "pyverbs_suite.py", "--dev", DEVICE, "--group", group,
                     check=False, timeout=900)
    expected = dict.fromkeys(pyverbs_suite.groups()[group], "PASS")
    assert pyverbs_suite.outcomes(job.stdout) == expected, job.output

    # One test shrinks a CQ below what it holds, and the kernel logs that refusal on any card.
    refusals = [line for line in guest.complaints()
                if not re.search(r"MODIFY_CQ.* too many outstanding CQEs", line)]
    assert refusals == []


def test_the_kernel_serves_faults_behind_a_memory_window(guest, build):
    guest.spawn(build / "tests/unit/firmware/window_on_demand").wait_until("verified")
    regions = json.loads(guest.call("rdma", "--json", "statistic", "show", "mr").stdout)
    (region,) = (region for region in regions if "page_faults" in region)

    # Four writes, each to eleven absent pages.
    assert region["page_faults"] >= 44
    assert region["page_invalidations"] >= 33


@pytest.mark.parametrize("transport, operations",
                         [("rc", "send,write,read,atomic"), ("ud", "send")])
def test_the_stock_stack_exchanges_data_with_our_driver(guest, bareverbs, build, shared,
                                                        transport, operations):
    folder = shared / transport
    folder.mkdir()
    exchange = [build / "tests/support/exchange", "--folder", folder, "--transport", transport,
                "--ops", operations, "--ack-timeout", 20]
    bareverbs.fabric = guest.fabric
    host = bareverbs.start(*exchange, "--side", "server")
    assert "exchange: ok" in guest.call(*exchange, "--side", "client").stdout
    assert "exchange: ok" in host.wait().stdout
