# SPDX-License-Identifier: MIT
"""Linux's mlx5e and mlx5_ib on two modelled Ethernet cards, which share a fabric.

The left one has striding receives and a link that trains slowly, and the right one neither.
"""
import re
import signal
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fetch
from machine import CARD

INTEROP = Path(__file__).resolve().parent.parent / "interop"
sys.path.append(str(INTEROP))
import pyverbs_suite  # noqa: E402

LEFT, RIGHT = "192.0.2.1", "192.0.2.2"

# mlx5e maps each buffer as it uses it, which an emulated IOMMU makes very slow.
MACHINE = {"driver": "none", "kernel_options": ["iommu=pt"], "memory_mib": 1024}

LINK_UP = """
    ip address add {address}/24 dev eth0
    ip address add 2001:db8::{address[8]}/64 dev eth0 nodad
    ip link set eth0 up
    until grep -q ACTIVE /sys/class/infiniband/mlx5_0/ports/1/state; do sleep 0.1; done
"""


def prepare(guest, address, striding):
    guest.shell(f"""
        dmesg --clear
        modprobe -a mlx5_core mlx5_ib ib_uverbs rdma_ucm
        ethtool --set-priv-flags eth0 rx_striding_rq {striding}
        ethtool --set-ring eth0 rx 512
        head -c 4M /dev/urandom >/run/data
    """ + LINK_UP.format(address=address))
    guest.digest = guest.shell("md5sum </run/data").stdout
    return guest


@pytest.fixture(scope="module")
def guests(boot):
    fabric = f"ethernet-{uuid.uuid4().hex[:12]}"
    left = boot(["--link=roce", "--fault=link-delay-ms=500"], fabric, **MACHINE)
    with ThreadPoolExecutor() as pool:
        ready = pool.submit(prepare, left, LEFT, "on")
        right = prepare(boot(["--link=roce"], fabric, **MACHINE), RIGHT, "off")
        return ready.result(), right


@pytest.fixture
def left(guests):
    return guests[0]


@pytest.fixture
def right(guests):
    return guests[1]


@pytest.fixture(autouse=True)
def the_kernels_have_no_complaint(guests):
    yield
    assert [guest.complaints() for guest in guests] == [[], []]


def statistics(guest):
    rows = re.findall(r"(\w+): (\d+)", guest.call("ethtool", "-S", "eth0").stdout)
    return {name: int(value) for name, value in rows}


def snmp(guest, protocol):
    table = guest.call("cat", "/proc/net/snmp").stdout
    names, values = re.findall(rf"^{protocol}: (.*)", table, re.M)
    return dict(zip(names.split(), map(int, values.split())))


def ping(guest, address, size=56):
    done = guest.call("/run/guest/busybox", "ping", "-A", "-c", 3, "-w", 60, "-s", size, address)
    assert done.stdout.count(f"{size + 8} bytes from {address}") >= 3


def test_the_driver_probes_the_card(left):
    assert "eth0: Link up" in left.kernel_log()
    assert "The test result is PASS" in left.call("ethtool", "--test", "eth0").stdout


def test_ping_crosses_both_ways(left, right):
    ping(left, RIGHT)
    ping(right, "2001:db8::1")


@pytest.mark.parametrize("direction, address", [(1, RIGHT), (-1, "2001:db8::1")],
                         ids=["ipv4", "ipv6"])
def test_tcp_carries_every_byte_with_lso_and_checksum_offload(guests, direction, address):
    sender, receiver = guests[::direction]
    server = receiver.spawn("sh", "-c", "/run/guest/busybox nc -l -p 7000 -e md5sum")
    server.wait_until(lambda: ":7000" in receiver.call("ss", "-ltn").stdout)
    assert sender.shell(f"/run/guest/busybox nc {address} 7000 </run/data").stdout == sender.digest

    sent, received = statistics(sender), statistics(receiver)
    assert sent["tx_tso_bytes"] > 1 << 20
    assert received["rx_csum_complete"] > 2000
    assert received["rx_vport_unicast_bytes"] > 4 << 20
    assert received["rx_bytes_phy"] > 4 << 20

    assert snmp(receiver, "Tcp")["InCsumErrors"] == 0


def rping(server, client, address, size):
    arguments = ["-a", address, "-C", 5, "-S", size, "-V", "-v"]
    listener = server.spawn("rping", "-s", *arguments)
    listener.wait_until(lambda: "LISTEN" in server.call("rdma", "resource", "show", "cm_id").stdout)
    assert "rdma-ping-4:" in client.call("rping", "-c", *arguments).stdout
    assert "rdma-ping-4:" in listener.wait().stdout


def test_rping_verifies_its_data(left, right):
    rping(right, left, RIGHT, 5000)


def test_nvme_over_rdma_reads_back_what_it_wrote(left, right):
    left.shell(f"""
        modprobe -a nvmet-rdma brd
        mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
        cd /sys/kernel/config/nvmet
        mkdir subsystems/disk subsystems/disk/namespaces/1 ports/1
        echo 1 >subsystems/disk/attr_allow_any_host
        printf /dev/ram0 >subsystems/disk/namespaces/1/device_path
        echo 1 >subsystems/disk/namespaces/1/enable
        cd ports/1
        echo rdma >addr_trtype; echo ipv4 >addr_adrfam
        echo {LEFT} >addr_traddr; echo 4420 >addr_trsvcid
        ln -s ../../subsystems/disk subsystems/disk""")

    # Under emulation the usual keep-alive would expire.
    read = right.shell(f"""
        modprobe nvme-rdma
        printf %s transport=rdma,traddr={LEFT},trsvcid=4420,nqn=disk, \\
            keep_alive_tmo=200,queue_size=16,nr_io_queues=1 | dd of=/dev/nvme-fabrics bs=4k
        until test -b /dev/nvme0n1; do sleep 0.1; done
        dd if=/run/data of=/dev/nvme0n1 bs=256k oflag=direct
        dd if=/dev/nvme0n1 bs=256k count=16 iflag=direct | md5sum
        echo 1 >/sys/class/nvme/nvme0/delete_controller""")
    stored = left.shell("""
        head -c 4M /dev/ram0 | md5sum
        rm /sys/kernel/config/nvmet/ports/1/subsystems/disk""")
    assert read.stdout == stored.stdout == right.digest


def test_nfs_over_rdma_reads_back_what_it_wrote(left, right):
    # These are the answers that rpc.mountd would give the kernel. 0x2400 exports with an fsid.
    left.shell(f"""
        modprobe -a nfsd rpcrdma
        mkdir /run/export; mount -t tmpfs none /run/export; mount -t nfsd none /proc/fs/nfsd
        cd /proc/net/rpc
        echo nfsd {RIGHT} 2147483647 client >auth.unix.ip/channel
        echo 0 2147483647 0 >auth.unix.gid/channel
        echo client /run/export 2147483647 $((0x2400)) 0 0 0 >nfsd.export/channel
        printf '%s\\n' 'client 1 \\x00000000 2147483647 /run/export' >nfsd.fh/channel
        cd /proc/fs/nfsd
        mkdir -p /var/lib/nfs/v4recovery
        echo -3 >versions; echo rdma 20049 >portlist; echo 2 >threads; echo Y >v4_end_grace""")
    read = right.shell(f"""
        modprobe -a nfsv4 rpcrdma
        mkdir /run/import
        mount -i -t nfs4 -o vers=4.2,proto=rdma,port=20049,addr={LEFT},clientaddr={RIGHT} \\
            {LEFT}:/ /run/import
        dd if=/run/data of=/run/import/copy bs=256k oflag=direct
        dd if=/run/import/copy bs=256k iflag=direct | md5sum
        grep -q proto=rdma /proc/mounts
        umount /run/import""")
    stored = left.shell("md5sum </run/export/copy; echo 0 >/proc/fs/nfsd/threads")
    assert [line for line in left.complaints() if "NFSD: Using" not in line] == []
    assert read.stdout == stored.stdout == right.digest


def test_dpdk_answers_pings(left, right):
    """The kernel has no such address, so only testpmd can be answering."""
    testpmd = left.spawn(
        "stdbuf", "-oL", *fetch.testpmd(), "--no-huge", "-m", 256, "--no-shconf", "--no-telemetry",
        "--iova-mode=va", "-l", "0-1", "-a", CARD, "--", "--total-num-mbufs=2048",
        "--forward-mode=icmpecho", "--stats-period=600")
    testpmd.wait_until("nb forwarding ports=")
    assert "nb forwarding ports=1" in testpmd.stdout, testpmd.output
    ping(right, "192.0.2.77", 1000)
    testpmd.send_signal(signal.SIGINT)
    totals = testpmd.wait().stdout.rpartition("Accumulated forward statistics")[2]
    assert int(re.search(r"TX-packets: (\d+)", totals)[1]) >= 4


def test_rdma_cores_own_tests_pass(guests):
    """Each guest takes every other one."""
    names = pyverbs_suite.groups()["verbs"] + pyverbs_suite.groups()["odp"]
    jobs = [guest.spawn(INTEROP / "pyverbs_suite.py", "--dev", "mlx5_0", *names[half::2])
            for half, guest in enumerate(guests)]
    output = "".join(job.wait(900, check=False).stdout for job in jobs)
    assert pyverbs_suite.outcomes(output) == dict.fromkeys(names, "PASS"), output

    # One test shrinks a CQ below what it holds, and the kernel logs that refusal on any card.
    assert [line for guest in guests for line in guest.complaints()
            if not re.search(r"MODIFY_CQ.* too many outstanding CQEs", line)] == []


def test_jumbo_frames_and_roce_cross_a_vlan(guests, left, right):
    for host, guest in enumerate(guests, 1):
        guest.shell(f"""
            modprobe 8021q
            ip link set eth0 mtu 9000
            ip link add link eth0 name vlan7 type vlan id 7
            ip address add 198.51.100.{host}/24 dev vlan7
            ip link set vlan7 up""")
    ping(left, "198.51.100.2", 8972)
    assert statistics(right)["rx_removed_vlan_packets"] >= 3
    assert snmp(left, "Ip")["FragCreates"] == 0
    rping(left, right, "198.51.100.1", 20000)


def test_the_driver_unloads_and_loads_again(left, right):
    left.shell("rmmod mlx5_ib mlx5_core; test ! -e /sys/class/net/eth0")
    left.shell("modprobe -a mlx5_core mlx5_ib" + LINK_UP.format(address=LEFT))
    ping(right, LEFT)
