# SPDX-License-Identifier: MIT
"""Several processes on one card, through Linux's own vfio-pci."""
import json
import re
import signal
import subprocess

import pytest

from machine import BUILD, CARD, CLI

CLIENTS = BUILD / "tests/guest/clients"
SHARE = [CLI, "share", "--device", CARD]
ADDRESS = "198.51.100.1"
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
BUS_MASTER = 0x4
RANKS = 4
VERBS_SUITE = [test for test in json.loads((BUILD / "meson-info/intro-tests.json").read_text())
               if "bareverbs:verbs" in test["suite"]]


@pytest.fixture(scope="module")
def booted(boot):
    guest = boot(driver="vfio")
    guest.shell("chown 65534 /dev/vfio/[0-9]*; dmesg -C")
    return guest


@pytest.fixture
def guest(booted):
    """The guest, whose kernel must have nothing to complain of: no DMA fault, no warning."""
    yield booted
    assert booted.complaints() == []


def start_owner(guest, *options):
    job = guest.spawn(*SHARE, "--address", f"{ADDRESS}/24", *options)
    return job.wait_until(f"sharing {CARD}")


def stop_owner(owner):
    owner.send_signal(signal.SIGTERM)
    assert owner.wait().stderr == ""


@pytest.fixture
def owner(guest):
    job = start_owner(guest)
    yield job
    stop_owner(job)


def assert_all_passed(job):
    begun = re.findall(r"\[ RUN      \] (.*)", job.output)
    assert begun and begun == re.findall(r"\[       OK \] (.*)", job.output), repr(job)


def fabric(guest, *words):
    return subprocess.check_output([CLI, "fabric", *words, "--fabric", guest.fabric])


def counters(guest):
    card, = json.loads(fabric(guest, "list", "--json"))["cards"]
    return card["counters"]


def sharing(guest):
    card, = json.loads(guest.call(CLI, "list", "--json").stdout)["cards"]
    return card.get("shared")


def census(guest, owner):
    """What the model, VFIO and the kernel each say is in use, once every client has gone."""
    owner.wait_until(lambda: not sharing(guest)["clients"])
    pid = sharing(guest)["owner"]["pid"]
    text = guest.shell(f"cat /proc/vmstat /proc/{pid}/status").stdout
    fact = {name: int(value) for name, value in re.findall(r"^(\w+):?\s+(\d+)", text, re.M)}
    return {
        "objects": counters(guest)["firmware_objects"],
        "pinned pages": fact["nr_foll_pin_acquired"] - fact["nr_foll_pin_released"],
        "owner's locked KiB": fact["VmLck"],
        "mappings left": int(re.search(r"(\d+) mappings are left",
                                       guest.run(CLIENTS, "mappings_are_counted").stdout)[1]),
    }


def test_four_mpi_ranks_share_the_card_for_one_command(guest):
    before = counters(guest)["wqes"]
    job = guest.call(
        *SHARE, "--", "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
        "-n", RANKS, "--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any", "--mca", "btl", "self",
        "--mca", "pml_ucx_devices", "any", "--mca", "mpi_yield_when_idle", 1,
        BUILD / "examples/mpi_collectives", env={"UCX_TLS": "rc,self"})
    assert f"right on {RANKS} ranks" in job.stdout
    assert counters(guest)["wqes"] - before > 100
    assert sharing(guest) is None


def test_rping_runs_between_two_clients(guest, owner):
    rping = ["rping", "-v", "-V", "-C", 10, "-a", ADDRESS]
    server = guest.start("stdbuf", "-oL", *rping, "-s", "-d").wait_until("rdma_listen")
    assert guest.run(*rping, "-c").stdout.count("ping data: rdma-ping-") == 10
    assert server.wait().stdout.count("server ping data: rdma-ping-") == 10


def test_the_peer_of_a_killed_client_is_disconnected(guest, owner):
    server = guest.start("stdbuf", "-oL", "rping", "-s", "-d", "-C", 10 ** 9, "-a", ADDRESS)
    server.wait_until("rdma_listen")
    client = guest.start("rping", "-c", "-a", ADDRESS)
    server.wait_until("server received read complete")
    client.send_signal(signal.SIGKILL)
    assert "RDMA_CM_EVENT_DISCONNECTED" in server.wait(check=False).output


def test_the_verbs_and_paging_tests_pass_as_a_client(guest, owner):
    for test in VERBS_SUITE:
        assert_all_passed(guest.run(*test["cmd"], env={**test["env"], "BAREVERBS_TEST_SHRINK": 64}))


def test_killed_clients_leave_nothing_behind(guest, owner):
    # The owner makes a few things on first use, and keeps them.
    assert_all_passed(guest.run(CLIENTS, "an_xrc_qp_outlives_the_client_that_made_it"))
    assert_all_passed(guest.run(CLIENTS, "a_stopped_client_holds_nobody_up"))
    assert_all_passed(guest.run(CLIENTS, "a_child_takes_device_memory_from_its_parents_card"))
    before = census(guest, owner)
    for case, victims in ("in_mid_traffic", 100), ("as_they_start", 20):
        assert_all_passed(guest.run(CLIENTS, f"clients_are_killed_{case}",
                                    env={"BAREVERBS_TEST_VICTIMS": victims}))
    assert all(before.values())
    assert census(guest, owner) == before


@pytest.mark.parametrize("ending, words", [(signal.SIGKILL, "has died"),
                                           (signal.SIGTERM, "has ended")], ids=["kill", "term"])
def test_clients_lose_the_card_with_its_owner(guest, ending, words):
    def is_bus_master():
        command = guest.shell(f"od -An -tu1 -j4 -N1 /sys/bus/pci/devices/{CARD}/config").stdout
        return bool(int(command) & BUS_MASTER)

    owner = start_owner(guest)
    client = guest.start(CLIENTS, "the_loss_of_the_card_is_a_fatal_event")
    client.wait_until("the card is open")
    assert is_bus_master()
    owner.send_signal(ending)
    client.wait_until("the card is dead")
    assert not is_bus_master()
    client.send_signal(signal.SIGUSR1)
    assert_all_passed(client.wait())
    assert f"its owner, `bareverbs share`, {words}" in client.stderr

    # A killed owner leaves its socket behind.
    owner.wait(check=False)
    assert "PORT_ACTIVE" in guest.run("ibv_devinfo").stdout


def test_a_card_that_has_failed_is_shared_again(guest):
    owner = start_owner(guest)
    client = guest.start(CLIENTS, "the_loss_of_the_card_is_a_fatal_event")
    client.wait_until("the card is open")
    fabric(guest, "fault", "all", "crash")
    client.wait_until("the card is dead")
    fabric(guest, "heal")
    client.send_signal(signal.SIGUSR1)
    assert_all_passed(client.wait())
    assert "firmware has crashed" in client.stderr
    owner.wait_until(lambda: sharing(guest).get("clients") == [])
    assert_all_passed(guest.run(CLIENTS, "an_xrc_qp_outlives_the_client_that_made_it"))
    owner.send_signal(signal.SIGTERM)
    assert owner.wait().stderr.count("has failed") == 1


def test_a_stopped_owner_stops_no_traffic_and_is_given_up(guest):
    owner = start_owner(guest, "--cmd-timeout-ms", 5000)
    client = guest.start(CLIENTS, "a_client_gives_up_on_an_owner_that_is_stopped")
    client.wait_until("the card is open")
    owner.send_signal(signal.SIGSTOP)
    client.send_signal(signal.SIGUSR1)
    assert_all_passed(client.wait())
    assert "does not answer" in client.stderr
    owner.send_signal(signal.SIGCONT)
    assert_all_passed(guest.run(CLIENTS, "an_xrc_qp_outlives_the_client_that_made_it"))
    stop_owner(owner)


def test_list_and_doctor_show_who_shares_and_others_are_turned_away(guest, owner):
    client = guest.start(CLIENTS, "the_loss_of_the_card_is_a_fatal_event")
    client.wait_until("the card is open")
    shared = sharing(guest)
    (pid, name), = [(process["pid"], process["name"]) for process in shared["clients"]]
    assert (shared["owner"]["name"], name) == ("bareverbs", "clients")
    assert f"    {pid} (clients)\n" in guest.call(CLI, "list").stdout
    verdict = rf"ok +holder +process {shared['owner']['pid']} shares {CARD} with 1 .*: {pid}\n"
    assert re.search(verdict, guest.call(CLI, "doctor", CARD, check=False).stdout)

    assert "is shared already" in guest.call(*SHARE, check=False).stderr
    stranger = guest.call(*NOBODY, CLI, "info", "--device", CARD, check=False)
    assert stranger.returncode and "is in use" in stranger.stderr, repr(stranger)
    client.send_signal(signal.SIGKILL)


def test_the_second_process_on_an_unshared_card_is_told_of_share(guest):
    guest.start(CLIENTS, "the_loss_of_the_card_is_a_fatal_event").wait_until("the card is open")
    assert f"`bareverbs share --device {CARD}`" in guest.run("ibv_devinfo", check=False).stderr
