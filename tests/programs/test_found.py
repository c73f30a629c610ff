# SPDX-License-Identifier: MIT
"""Tools that look for RDMA devices in sysfs and by netlink, and never call verbs."""
import json
import re

import pytest

LINKS = {"ib": "InfiniBand", "roce": "Ethernet"}

# Opens the card, says who it is, and runs a tool as its child.
PARENT = """
import subprocess, sys
from pyverbs.device import Context
with Context(name="model0") as context:
    print(context.query_port(1).lid, context.query_gid(1, 0).gid, flush=True)
    subprocess.run(sys.argv[1:], check=True)
"""


def beside_a_card(bareverbs, link, *tool):
    job = bareverbs.run("/usr/bin/python3", "-c", PARENT, *tool, options=["--link", link])
    identity, output = job.stdout.split("\n", 1)
    lid, gid = identity.split()
    return int(lid), gid, output


def fields(text):
    return dict(re.findall(r"^\s*([^:\n]+):[ \t]+(.*\S)", text, re.M))


@pytest.mark.parametrize("link", LINKS)
def test_ibstat_describes_the_card_of_its_parent(bareverbs, link):
    lid, gid, output = beside_a_card(bareverbs, link, "/usr/sbin/ibstat", "model0")
    assert fields(output).items() >= {
        "CA type": "MT4125", "State": "Active", "Physical state": "LinkUp", "Rate": "100",
        "Base lid": str(lid), "Port GUID": "0x" + gid[20:].replace(":", ""),
        "Link layer": LINKS[link]}.items()


@pytest.mark.parametrize("link", LINKS)
def test_ibstatus_describes_the_card_of_its_parent(bareverbs, link):
    lid, gid, output = beside_a_card(bareverbs, link, "/usr/sbin/ibstatus", "model0")
    assert fields(output).items() >= {
        "default gid": gid, "base lid": hex(lid), "state": "4: ACTIVE",
        "rate": "100 Gb/sec (4X EDR)", "link_layer": LINKS[link]}.items()


def test_both_find_the_card_by_themselves_and_agree(bareverbs):
    output = bareverbs.run("sh", "-ec", "/usr/sbin/ibstat; /usr/sbin/ibstatus").stdout
    assert "CA 'model0'" in output and "device 'model0' port 1" in output
    own = fields("".join(re.findall(r"(?:CA 'model0'|Infiniband device 'model0').*\n(?:\t.*\n)*",
                                    output)))
    assert int(own["Base lid"]) == int(own["base lid"], 16) > 0


def test_ibstat_shows_a_link_that_is_down(bareverbs):
    job = bareverbs.run("/usr/sbin/ibstat", "model0",
                        options=["--fault=link-down", "--link-wait-ms=0"])
    assert fields(job.stdout)["State"] == "Down"


def test_rdma_lists_the_device(bareverbs):
    _, gid, output = beside_a_card(bareverbs, "ib", "rdma", "--json", "dev")
    (device,) = (device for device in json.loads(output) if device["ifname"] == "model0")
    assert (device["node_type"], device["node_guid"]) == ("ca", gid[20:])
    assert device["fw"].startswith("22.")


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("filter", [[], ["model0/1"]], ids=["all", "one"])
def test_rdma_lists_the_link(bareverbs, link, filter):
    lid, _, output = beside_a_card(bareverbs, link, "rdma", "--json", "link", "show", *filter)
    (port,) = (port for port in json.loads(output) if port["ifname"] == "model0")
    assert (port["port"], port["state"], port["netdev"]) == (1, "ACTIVE", "lo")
    assert port.get("lid", 0) == lid


def test_rdma_refuses_what_it_cannot_show(bareverbs):
    job = bareverbs.run("rdma", "resource", "show", "model0", check=False)
    assert "not supported" in job.stderr
