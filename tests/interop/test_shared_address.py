# SPDX-License-Identifier: MIT
"""`bareverbs share --netdev`: the cards of several processes on one IP address."""
import os
import re
import signal
import sys
import tempfile

import pytest

from network import INTERFACE, cable, counters, ipv4, ipv6

NETDEV = ["--netdev", INTERFACE]

# Binds an id, and prints what it hears from then on.
OUTLIVE_THE_OWNER = """
from pyverbs import cmid
channel = cmid.CMEventChannel()
listener = cmid.CMID(channel, port_space=0x106)
listener.bind_addr(cmid.AddrInfo(src="127.0.0.1", src_service="7174", port_space=0x106, flags=1))
listener.listen()
print("listening", flush=True)
event = cmid.CMEvent(channel)
print(event.event_str(), flush=True)
event.ack_cm_event()
listener.close()
channel.close()
print("closed")
"""


@pytest.fixture
def share(build):
    """The owner traces, since only it knows when a client listens."""
    def start(namespace, name=INTERFACE, *options):
        return namespace.spawn(build / "cli/bareverbs", "share", "--netdev", name, "--trace",
                               *options).wait_until(f"sharing {name}")
    return start


def serve(owner, namespace, address, port, *more):
    times = owner.output.count(f"listening on port {port},")
    server = namespace.start("rping", "-s", "-V", "-a", address, "-p", port, *more, options=NETDEV)
    server.wait_until(lambda: owner.output.count(f"listening on port {port},") > times)
    return server


def ping(namespace, address, port, *more):
    return namespace.start("stdbuf", "-oL", "rping", "-c", "-V", "-v", "-a", address, "-p", port,
                           *more, options=NETDEV)


def descriptors(process):
    return len(os.listdir(f"/proc/{process.pid}/fd"))


def test_several_servers_on_one_address_are_reached_from_near_and_far(netns, share):
    here, there = cable(netns)
    owner = share(here)
    calls = [(here, ipv4(0)), (there, ipv4(0)), (there, ipv6(0)), (here, "127.0.0.1")]
    servers = [serve(owner, here, address, 7000 + number, "-S", 9000)
               for number, (_, address) in enumerate(calls)]

    taken = here.run("rping", "-s", "-a", "0.0.0.0", "-p", 7001, options=NETDEV, check=False)
    assert "Address already in use" in taken.stderr
    assert "REJECTED, error 8" in ping(there, ipv4(0), 7009).wait(check=False).stderr

    for number, (side, address) in enumerate(calls):
        assert all(server.returncode is None for server in servers[number:])
        client = ping(side, address, 7000 + number, "-C", 5, "-S", 9000)
        assert "rdma-ping-4:" in client.wait().stdout
        servers[number].wait()


def test_a_killed_client_is_disconnected_and_leaves_nothing(netns, share):
    sides = cable(netns)
    owners = [share(side) for side in sides]
    before = descriptors(owners[0])
    for victim in range(2):
        pair = [serve(owners[0], sides[0], ipv4(0), 7174), ping(sides[1], ipv4(0), 7174)]
        pair[1].wait_until("rdma-ping-1:")
        pair[victim].end()
        pair[not victim].wait_until("DISCONNECT EVENT").end()
        owners[0].wait_until(lambda: descriptors(owners[0]) == before)


def test_the_owner_is_on_no_data_path(netns, share):
    side, _ = cable(netns)
    owner = share(side)
    serve(owner, side, ipv4(0), 7174)
    client = ping(side, ipv4(0), 7174).wait_until("rdma-ping-1:")
    owner.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, owner.pid, os.WSTOPPED)
    pings = client.stdout.count("\n")
    client.wait_until(lambda: client.stdout.count("\n") > pings + 100)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=lambda it: it.name)
def test_clients_hear_that_the_owner_has_gone(netns, share, ending):
    owner, options = share(netns, "lo"), ["--netdev", "lo"]
    watcher = netns.start("stdbuf", "-oL", "ibv_asyncwatch", options=options)
    listener = netns.start(sys.executable, "-c", OUTLIVE_THE_OWNER, options=options)
    watcher.wait_until("async event FD")
    listener.wait_until("listening")
    owner.send_signal(ending)
    assert listener.wait().stdout.split()[1:] == ["RDMA_CM_EVENT_DEVICE_REMOVAL", "closed"]
    watcher.wait_until("IBV_EVENT_DEVICE_FATAL")
    assert "`bareverbs share`" in watcher.stderr


@pytest.mark.parametrize("program", [
    "support/exchange --transport rc", "support/exchange --transport ud",
    "transports/exchange_transports"], ids=["rc", "ud", "xrc-and-dc"])
@pytest.mark.parametrize("apart", [False, True], ids=["one-address", "two-addresses"])
def test_each_transport_carries_verified_bytes(netns, build, share, tmp_path, program, apart):
    sides = cable(netns)
    for side in sides[:1 + apart]:
        share(side)
    path, *options = program.split()
    meeting, stats = tempfile.mkdtemp(dir=tmp_path), tmp_path / "stats"
    pair = [side.start(build / "tests" / path,
                       *([*options, "--folder", meeting, "--side"] if options else [meeting]), name,
                       options=[*NETDEV, "--stats", stats])
            for side, name in [(sides[0], "server"), (sides[apart], "client")]]
    for end in pair:
        assert "exchange: ok" in end.wait().stdout
    assert [card["rx_misaddressed"] for card in counters(stats)] == [0, 0]


def test_the_rules_of_rdma_cm_hold_in_a_client(netns, build):
    side, _ = cable(netns)
    tests = side.cli("share", *NETDEV, "--", build / "tests/cm/ids")
    assert re.search(r"PASSED +\] 1\d test", tests.output)


def test_a_command_gets_the_address_and_gives_the_status(netns):
    side, _ = cable(netns)
    script = "ibv_devinfo -v & ibv_devinfo -v; wait; exit 7"
    job = side.cli("share", *NETDEV, "--", "sh", "-c", script, check=False)
    assert job.returncode == 7
    assert re.findall(r"GID\[ *0\]:\s*::ffff:([\d.]+)", job.stdout) == [ipv4(0)] * 2


@pytest.mark.parametrize("words, env", [(["--require-traffic"], {}),
                                        ([], {"BAREVERBS_REQUIRE_TRAFFIC": "1"})])
def test_a_command_can_be_required_to_carry_traffic(netns, build, words, env):
    def job(*command):
        return netns.cli("share", "--netdev", "lo", *words, "--", *command, env=env, check=False)
    idle = job("ibv_devinfo")
    assert idle.returncode == 1 and "no card carried a packet" in idle.stderr
    assert job(build / "cli/bareverbs", "selftest").returncode == 0


def test_a_finding_fails_a_checked_command(netns, build):
    job = netns.cli("share", "--netdev", "lo", "--check", "--", build / "examples/reused_buffer",
                    check=False, violations=True)
    assert job.returncode == 1 and "--check: 1 finding" in job.stderr


def test_an_address_is_shared_once(netns, share):
    share(netns, "lo")
    again = netns.cli("share", "--netdev", "127.0.0.1", check=False)
    assert again.returncode == 1 and "shared already" in again.stderr
