# SPDX-License-Identifier: MIT
"""The folder behind /sys/class/infiniband: what else it shows, and how long it lasts."""
import os

import pytest

DEVICE = "/sys/class/infiniband/model0"

# A kernel with one RDMA device, as far as sysfs goes.
BESIDE_A_KERNEL = """
    mount -t tmpfs tmpfs /sys/class
    mkdir -p /sys/class/infiniband/mlx5_0
    echo theirs >/sys/class/infiniband/mlx5_0/hca_type
    exec "$0" run --fabric "$1" -- sh -c 'cd /sys/class/infiniband && grep . */hca_type'
"""


def test_the_kernels_devices_stay_listed_beside_ours(netns, build):
    job = netns.call("unshare", "--mount", "sh", "-ec", BESIDE_A_KERNEL, build / "cli/bareverbs",
                     netns.fabric)
    assert job.stdout.split() == ["mlx5_0/hca_type:theirs", "model0/hca_type:MT4125"]


def test_a_folder_goes_with_its_process(bareverbs):
    folder = bareverbs.run("realpath", DEVICE).stdout.strip()
    assert folder.startswith("/dev/shm/") and not os.path.exists(folder)


def test_that_of_a_killed_process_goes_when_the_next_is_made(bareverbs):
    killed = bareverbs.start("sh", "-c", f"realpath {DEVICE}; exec sleep 600").wait_until("model0")
    folder = killed.stdout.strip()
    assert os.path.exists(folder)
    killed.end()
    bareverbs.run("realpath", DEVICE)
    assert not os.path.exists(folder)


def test_a_look_leaves_no_trace_in_the_users_files(bareverbs, tmp_path):
    stats, capture = tmp_path / "stats", tmp_path / "capture"
    options = ["--stats", stats, "--pcap", capture]
    job = bareverbs.run("cat", f"{DEVICE}/ports/1/state", options=options)
    assert job.stdout == "4: ACTIVE\n"
    assert not any(file.exists() and file.read_bytes() for file in (stats, capture))

    look_then_open = (f"open('{DEVICE}/node_guid').read(); import pyverbs.device as d; "
                      "d.Context(name='model0').close()")
    bareverbs.run("/usr/bin/python3", "-c", look_then_open, options=options)
    assert len(stats.read_text().splitlines()) == 1


@pytest.mark.parametrize("options, variable, shown", [
    ([], "", True), (["--no-direct"], "", False), ([], "off", False),
    (["--check"], "", False), (["--check", "--direct"], "", True), (["--check"], "1", True),
    (["--direct"], "0", True), (["--no-direct"], "1", False),
    (["--direct", "--no-direct"], "", False), (["--no-direct", "--direct"], "", True),
])
def test_the_pci_ids_are_shown_unless_ucx_is_to_use_verbs(bareverbs, options, variable, shown):
    run = bareverbs.run("cat", "/sys/class/infiniband/model0/device/vendor", options=options,
                        env={"BAREVERBS_DIRECT": variable}, check=False)
    assert (run.returncode, run.stdout) == ((0, "0x15b3\n") if shown else (1, ""))
