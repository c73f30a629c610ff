# SPDX-License-Identifier: MIT
"""`bareverbs serve` as a process. tests/unit/frontends has the protocol."""
import signal
import socket
import struct
import tempfile
from pathlib import Path

import pytest

VERSION, REGION_READ, CONFIG_REGION, CLASS_CODE = 1, 9, 7, 0x0a


@pytest.fixture
def path():
    """pytest's own folders can be too long for a socket's address."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "card")


@pytest.fixture
def serve(bareverbs, build, path):
    return lambda *options: bareverbs.spawn(
        build / "cli/bareverbs", "serve", "--socket", path, "--fabric", bareverbs.fabric,
        *options).wait_until("listening on")


def ask(client, command, body):
    client.sendall(struct.pack("HHIII", 0, command, 16 + len(body), 0, 0) + body)
    _, _, size, _, error = struct.unpack("HHIII", client.recv(16, socket.MSG_WAITALL))
    assert error == 0
    return client.recv(size - 16, socket.MSG_WAITALL)


def pci_class(path):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(path))
        ask(client, VERSION, struct.pack("HH", 0, 1))
        reply = ask(client, REGION_READ, struct.pack("QII", CLASS_CODE, CONFIG_REGION, 2))
        return int.from_bytes(reply[16:], "little")


@pytest.mark.parametrize("link, wanted", [("ib", 0x0207), ("roce", 0x0200)])
def test_it_serves_the_chosen_card_until_a_signal_and_removes_its_socket(serve, path, link, wanted):
    server = serve("--link", link)
    assert pci_class(path) == pci_class(path) == wanted
    server.send_signal(signal.SIGTERM)
    server.wait()
    assert not path.exists()


def test_a_live_server_keeps_its_socket_and_a_killed_one_does_not(serve, bareverbs, path):
    first = serve()
    second = bareverbs.cli("serve", "--socket", path, "--fabric", bareverbs.fabric, check=False)
    assert second.returncode == 1 and f"{path} is in use" in second.stderr
    assert pci_class(path) == 0x0207

    first.send_signal(signal.SIGKILL)
    first.wait(check=False)
    serve("--link", "roce")
    assert pci_class(path) == 0x0200
