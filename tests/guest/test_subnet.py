# SPDX-License-Identifier: MIT
"""Two Linux machines on the InfiniBand fabric, with nothing but its administrator to guide them."""
import hashlib
import random
import uuid

import pytest

ADDRESSES = ("192.0.2.1", "192.0.2.2")
SUBSYSTEM = "nqn.2014-08.org.example:disk"
DISK_BYTES = 4 << 20

IPOIB = """
    dmesg --clear
    modprobe ib_ipoib
    ip address add {address}/24 dev ib0
    ip link set ib0 up
    until [ "$(cat /sys/class/net/ib0/carrier)" = 1 ]; do sleep 0.1; done
"""

TARGET = f"""
    modprobe -a configfs nvmet-rdma
    mount -t configfs configfs /sys/kernel/config
    cd /sys/kernel/config/nvmet
    mkdir -p subsystems/{SUBSYSTEM}/namespaces/1 ports/1
    echo 1 >subsystems/{SUBSYSTEM}/attr_allow_any_host
    printf /run/disk >subsystems/{SUBSYSTEM}/namespaces/1/device_path
    echo 1 >subsystems/{SUBSYSTEM}/namespaces/1/buffered_io
    echo 1 >subsystems/{SUBSYSTEM}/namespaces/1/enable
    echo rdma >ports/1/addr_trtype
    echo ipv4 >ports/1/addr_adrfam
    echo {ADDRESSES[0]} >ports/1/addr_traddr
    echo 4420 >ports/1/addr_trsvcid
    ln -s $PWD/subsystems/{SUBSYSTEM} ports/1/subsystems/
"""

# The time-out for keep-alives is longer than any stall of a loaded machine.
INITIATOR = f"""
    modprobe nvme-rdma
    echo transport=rdma,traddr={ADDRESSES[0]},trsvcid=4420,nqn={SUBSYSTEM},\\
nr_io_queues=1,queue_size=16,keep_alive_tmo=600 >/dev/nvme-fabrics
    until [ -b /dev/nvme0n1 ]; do sleep 0.1; done
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
def guests(boot, shared):
    fabric = f"subnet-{uuid.uuid4().hex[:12]}"

    def join(address):
        guest = boot(driver="kernel", fabric=fabric,
                     shares=[shared], cpus=1, memory_mib=1024)
        guest.shell(IPOIB.format(address=address))
        return guest

    return [join(address) for address in ADDRESSES]


@pytest.fixture(autouse=True)
def the_kernels_have_no_complaint(guests):
    yield
    assert [guest.complaints() for guest in guests] == [[], []]


def counter(guest, name):
    return int(guest.call("cat", f"/sys/class/infiniband/mlx5_0/ports/1/counters/{name}").stdout)


def test_they_ping_each_other_over_ipoib(guests):
    for guest, peer in zip(guests, reversed(ADDRESSES)):
        ping = guest.call("/run/guest/busybox", "ping", "-A", "-c", 3, "-W", 60, "-s", 6000, peer)
        assert "3 packets received" in ping.stdout


def test_nvme_over_rdma_moves_verified_data(guests, shared):
    target, initiator = guests
    old, new = (random.Random(seed).randbytes(DISK_BYTES) for seed in range(2))
    (shared / "old").write_bytes(old)
    (shared / "new").write_bytes(new)
    target.shell(f"cp {shared}/old /run/disk" + TARGET)
    initiator.shell(INITIATOR)
    before = counter(initiator, "port_rcv_data")

    read = initiator.shell("dd if=/dev/nvme0n1 bs=256k iflag=direct | sha256sum").stdout
    assert read.split()[0] == hashlib.sha256(old).hexdigest()
    assert (counter(initiator, "port_rcv_data") - before) * 4 >= DISK_BYTES

    initiator.shell(f"dd if={shared}/new of=/dev/nvme0n1 bs=256k oflag=direct conv=fsync")
    written = target.call("sha256sum", "/run/disk").stdout
    assert written.split()[0] == hashlib.sha256(new).hexdigest()
    initiator.shell("echo 1 >/sys/class/nvme/nvme0/delete_controller")
