# SPDX-License-Identifier: MIT
"""What `bareverbs serve` does about its surroundings, and about a client's."""
import signal
import socket
import struct

import pytest

from test_serve import VERSION, ask

DMA_MAP, REGION_WRITE, BAR, CONFIG, PAGE = 2, 10, 0, 7, 4096


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    """The folder's whole path can be too long for a socket's address."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def serve(bareverbs, build):
    return lambda **keywords: bareverbs.spawn(
        build / "cli/bareverbs", "serve", "--socket", "card", "--fabric", bareverbs.fabric,
        **keywords).wait_until("listening on")


@pytest.mark.parametrize("fault", ["dma-map-fail=9", "dma-map-limit=9", "memlock-kib=9",
                                   "iommu-page-kib=64", "iommu-bits=39", "no-iommu"])
def test_serve_refuses_a_fault_of_the_host(bareverbs, fault):
    process = bareverbs.cli("serve", "--socket", ".", "--fabric", bareverbs.fabric, "--fault",
                            f"loss=1%,{fault}", check=False)
    assert process.returncode == 2 and f"{fault.partition('=')[0]} is a fault" in process.stderr


def test_serve_outlives_the_reader_of_its_messages(bareverbs, build):
    script = 'mkfifo log; (head -n 1 log; echo gone) & exec "$0" serve --socket card "$@" >log 2>&1'
    server = bareverbs.spawn("sh", "-c", script, build / "cli/bareverbs", "--fabric",
                             bareverbs.fabric).wait_until("gone")
    for _ in range(2):
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(60)
            client.connect("card")
            client.shutdown(socket.SHUT_WR)
            assert client.recv(1) == b""
    server.send_signal(signal.SIGTERM)
    server.wait()


def test_serve_outlives_memory_that_its_client_takes_away(serve):
    server = serve(violations=True)
    with socket.socket(socket.AF_UNIX) as client, open("ram", "w+b") as ram:
        def write(region, offset, data):
            ask(client, REGION_WRITE, struct.pack("QII", offset, region, len(data)) + data)

        client.connect("card")
        ask(client, VERSION, struct.pack("HH", 0, 1))
        ram.truncate(PAGE)
        mapping = struct.pack("HHIIIIIQQQ", 0, DMA_MAP, 48, 0, 0, 32, 3, 0, PAGE, PAGE)
        socket.send_fds(client, [mapping], [ram.fileno()])
        assert client.recv(16, socket.MSG_WAITALL)[12:] == bytes(4)
        ram.truncate(0)

        # Bus mastering; then the two halves of the command queue's address, and its doorbell.
        write(CONFIG, 4, b"\x06\x00")
        for offset, value in (0x10, 0), (0x14, PAGE), (0x18, 1):
            write(BAR, offset, struct.pack(">I", value))
    server.wait_until("the client has left").send_signal(signal.SIGTERM)
    assert "violation" in server.wait().stderr


def test_serve_removes_no_socket_but_its_own(serve, tmp_path):
    first = serve()
    (tmp_path / "card").unlink()
    serve()
    first.send_signal(signal.SIGTERM)
    first.wait()
    assert (tmp_path / "card").is_socket()
