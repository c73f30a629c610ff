# SPDX-License-Identifier: MIT
"""rdma-core's own VFIO provider, which is known to drive real cards, on the model."""
import re
import sys
from collections import Counter

import pytest

import pyverbs_suite

CARD = "0000:ff:00.0"
OPEN_AND_CLOSE = f"""
from pyverbs.providers.mlx5.mlx5_vfio import Mlx5VfioAttr, Mlx5VfioContext
Mlx5VfioContext(attr=Mlx5VfioAttr(pci_name="{CARD}")).close()
"""

# The fields that change what a command means, rather than what it is given.
TELLING = re.compile(r" (?:op_mod|register_id|profile|roce_en|disable_uc_local_lb)=\w+")

# How many more times we send each command than stock rdma-core does, and why.
DIFFERENCES = {
    "QUERY_HCA_CAP op_mod=1": (1, "read back the general capabilities that firmware accepted"),
    "QUERY_HCA_CAP op_mod=6": (1, "the most that atomics can do; stock offers none"),
    "QUERY_HCA_CAP op_mod=7": (2, "their present state, before setting them and after"),
    "SET_HCA_CAP op_mod=6": (1, "ask for atomic replies in the host's byte order, as Linux does"),
    "QUERY_HCA_CAP op_mod=4": (1, "the most that on-demand paging can do; stock has none"),
    "QUERY_HCA_CAP op_mod=5": (2, "its present state, before setting it and after"),
    "SET_HCA_CAP op_mod=4": (1, "turn on paging for shared receive queues"),
    "QUERY_HCA_CAP op_mod=0x1f": (1, "how much device memory there is; stock offers none"),
    "QUERY_HCA_CAP op_mod=0x41": (1, "the second general group, for reserved QP numbers"),
    "SET_DRIVER_VERSION": (1, "the card advertises it, and Linux then sends it"),
    "CREATE_EQ": (1, "stock has one queue, for commands and pages; we add one for other events"),
    "ALLOC_UAR": (1, "a doorbell page for verbs; stock has only DEVX, whose user brings one"),
    "ACCESS_REG op_mod=1 register_id=0x5003": (1, "the MTU, as an open waits for the port"),
    "ACCESS_REG op_mod=1 register_id=0x5004": (1, "the link's rate, in that same look"),
    "TEARDOWN_HCA profile=2": (1, "fast teardown, whose capability bit stock looks for elsewhere"),
    "TEARDOWN_HCA": (-1, "so stock falls back to the graceful one"),
    "DESTROY_EQ": (-1, "fast teardown drops the event queues; a graceful one needs them gone"),
}
LINK_DIFFERENCES = {
    "ib": {
        "QUERY_HCA_VPORT_CONTEXT": (2, "the node GUID; and whether the port is active yet"),
        "ACCESS_REG op_mod=1 register_id=0x500f": (1, "its lanes, in that same look at the port"),
    },
    "roce": {
        "QUERY_HCA_CAP op_mod=9": (1, "read back the RoCE capabilities that firmware accepted"),
        "MODIFY_NIC_VPORT_CONTEXT disable_uc_local_lb=1": (1, "let the port reach itself"),
        "QUERY_NIC_VPORT_CONTEXT": (3, "the MAC and GUID; the port's counters; its MTU"),
        "QUERY_VPORT_STATE": (1, "whether the link is up yet"),
        "QUERY_HCA_CAP op_mod=3": (1, "what Ethernet queues can do"),
        "QUERY_HCA_CAP op_mod=0xf": (1, "what flow tables can do"),
        "SET_ROCE_ADDRESS": (2, "the link-local GID, for each version of RoCE"),
    },
}


def test_upstreams_vfio_tests_pass_unmodified(bareverbs):
    names = [name for name in pyverbs_suite.groups()["vfio"] if name.startswith("test_mlx5_vfio.")]
    done = bareverbs.run(pyverbs_suite.__file__, "--pci-dev", CARD, *names,
                         options=["--stock", "--trace"])
    assert names and pyverbs_suite.outcomes(done.stdout) == dict.fromkeys(names, "PASS")

    # Our driver would have named itself.
    assert "command INIT_HCA" in done.stderr and "SET_DRIVER_VERSION" not in done.stderr


def record(bareverbs, *options):
    """The commands that the card receives from opening to closing."""
    done = bareverbs.run(sys.executable, "-c", OPEN_AND_CLOSE, options=[*options, "--trace"])
    assert "model: refused" not in done.stderr
    return [name + "".join(dict.fromkeys(TELLING.findall(fields)))
            for name, fields in re.findall(r"model: command (\w+)(.*)", done.stderr)]


@pytest.mark.parametrize("link", LINK_DIFFERENCES)
def test_each_difference_from_stocks_bring_up_has_a_reason(bareverbs, link):
    stock = record(bareverbs, "--link", link, "--stock")
    ours = record(bareverbs, "--link", link, "--device", CARD)

    surplus = Counter(ours)
    surplus.subtract(stock)
    explained = DIFFERENCES | LINK_DIFFERENCES[link]
    assert ({command: count for command, count in surplus.items() if count} ==
            {command: count for command, (count, _) in explained.items()})

    # Up to INIT_HCA the order matters: ours is stock's, with additions.
    boot = stock[:stock.index("INIT_HCA") + 1]
    assert [command for command in ours[:ours.index("INIT_HCA") + 1] if command in boot] == boot
