# SPDX-License-Identifier: MIT
"""Debian's UCX and Open MPI, as they are, on our verbs."""
import os

import pytest

from network import INTERFACE, cable, counters, ipv4

UCX = {"UCX_TLS": "rc_verbs,ud_verbs,self", "UCX_IB_MLX5_DEVX": "no"}
RANKS = 4

# The largest all-to-all alone: what each rank sends to the others, and gets from them.
LEAST_BYTES = (RANKS - 1) * 131072 * 8


@pytest.mark.parametrize("test", [
    ["-t", "put_bw", "-D", "zcopy", "-x", "rc_verbs", "-d", "model0:1"],
    ["-t", "am_lat", "-D", "bcopy", "-x", "rc_verbs", "-d", "model0:1"],
    ["-t", "tag_bw"],
    ["-t", "ucp_get"],
], ids=lambda test: test[1])
def test_ucx_perftest_runs_over_rc_verbs(netns, tmp_path, test):
    stats = tmp_path / "stats"
    size, count = 4096, 200

    # One that was built with MPI expects to be under mpirun, unless its input is a terminal.
    terminal = os.openpty()
    _, client = netns.pair(
        "ucx_perftest", *test, "-s", size, "-n", count, "-w", 10,
        env={**UCX, "BAREVERBS_STATS": stats}, stdin=terminal[1])
    for fd in terminal:
        os.close(fd)
    assert "Final:" in client.stdout
    cards = counters(stats)
    assert len(cards) == 2 and max(card["rx_bytes"] for card in cards) >= size * count


def run_collectives(namespace, build, tmp_path, mpirun_options, options, ucx=UCX):
    stats = tmp_path / "stats"
    settings = {**ucx, "BAREVERBS_STATS": stats, "ASAN_OPTIONS": "detect_leaks=0"}
    job = namespace.call(
        "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", RANKS,
        "--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any",
        "--mca", "btl", "self", "--mca", "orte_tmpdir_base", tmp_path, *mpirun_options,
        *[word for name, value in settings.items() for word in ("-x", f"{name}={value}")],
        build / "cli/bareverbs", "run", "--fabric", namespace.fabric, *options, "--",
        build / "examples/mpi_collectives")
    assert f"right on {RANKS} ranks" in job.stdout
    cards = counters(stats)
    assert len({card["pid"] for card in cards}) == RANKS
    assert all(min(card["tx_bytes"], card["rx_bytes"]) >= LEAST_BYTES for card in cards)
    return cards


def test_collectives_on_the_fabric(netns, build, tmp_path):
    cards = run_collectives(netns, build, tmp_path, [], [])
    assert {card["link"] for card in cards} == {"ib"}


def test_collectives_across_namespaces(netns, build, tmp_path):
    near, far = cable(netns)

    # In place of ssh. Open MPI tells machines apart by name.
    agent = tmp_path / "enter"
    agent.write_text(f"""#!/bin/sh
        shift
        exec nsenter --target {far.pid} --net unshare --uts sh -c "hostname far; $*"
    """)
    agent.chmod(0o755)
    hosts = ",".join(f"{host}:{RANKS // 2}" for host in ("localhost", ipv4(1)))
    run_collectives(near, build, tmp_path,
                    ["--host", hosts, "--mca", "plm_rsh_agent", agent], ["--netdev", INTERFACE])
