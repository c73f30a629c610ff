# SPDX-License-Identifier: MIT
"""MPI, multicast and on-demand paging among processes that share an IP address."""
from interop.network import INTERFACE, cable, counters, ipv4

NETDEV = ["--netdev", INTERFACE]
RANKS = 8


def share(namespace, build, name=INTERFACE, *options):
    return namespace.spawn(build / "cli/bareverbs", "share", "--netdev", name,
                           *options).wait_until("sharing")


def test_four_ranks_on_each_of_two_addresses(netns, build, tmp_path):
    near, far = cable(netns, mtu=9000)
    for side, namespace in enumerate((near, far)):
        namespace.call("/usr/sbin/ip", "address", "del", f"{ipv4(side, 1)}/24", "dev", INTERFACE)
    share(far, build)

    # In place of ssh. Open MPI tells machines apart by name.
    agent, stats = tmp_path / "enter", tmp_path / "stats"
    agent.write_text(f"""#!/bin/sh
        shift
        exec nsenter --target {far.pid} --net unshare --uts sh -c "hostname far; $*"
    """)
    agent.chmod(0o755)
    settings = {"UCX_TLS": "rc_verbs,ud_verbs,self", "UCX_IB_MLX5_DEVX": "no",
                "BAREVERBS_STATS": stats, "ASAN_OPTIONS": "detect_leaks=0"}
    job = near.cli(
        "share", *NETDEV, "--", "mpirun", "--allow-run-as-root", "--oversubscribe",
        "--bind-to", "none", "-n", RANKS, "--mca", "plm_rsh_agent", agent,
        "--host", ",".join(f"{host}:{RANKS // 2}" for host in ("localhost", ipv4(1))),
        "--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any",
        "--mca", "btl", "self", "--mca", "orte_tmpdir_base", tmp_path,
        *[word for name, value in settings.items() for word in ("-x", f"{name}={value}")],
        build / "cli/bareverbs", "run", *NETDEV, "--", build / "examples/mpi_collectives",
        timeout=300)
    assert f"right on {RANKS} ranks" in job.stdout
    cards = counters(stats)
    assert len({card["pid"] for card in cards}) == RANKS
    assert all(card["rx_bytes"] >= (RANKS - 1) * 131072 * 8 for card in cards)


def test_a_group_reaches_members_on_the_senders_address_and_on_another(netns, build, tmp_path):
    sides = cable(netns)
    for side in sides:
        share(side, build)

    def mckey(side, *more):
        return sides[side].start("stdbuf", "-oL", "mckey", "-m", "239.1.2.3", "-b", ipv4(side),
                                 "-C", 10, "-S", 1000, *more,
                                 options=[*NETDEV, "--stats", tmp_path / "stats"])

    # Each sleeps for three seconds once it has joined, with its receives posted.
    receivers = [mckey(side).wait_until("joined dgid") for side in (0, 0, 1, 1)]
    mckey(0, "-s").wait()
    for receiver in receivers:
        assert "data transfers complete" in receiver.wait().stdout
    assert [card["rx_packets"] for card in counters(tmp_path / "stats")] == [10] * 5


def test_page_faults_are_served_whatever_the_qp_numbers(netns, build, tmp_path):
    share(netns, build, "lo")
    options = ["--netdev", "lo", "--stats", tmp_path / "stats"]

    # From the fourth place on, a QP's number no longer fits a page fault's token.
    for _ in range(4):
        netns.run("ibv_devinfo", options=options)
    for side in netns.pair("ibv_rc_pingpong", "-g", 0, "-o", "-c", "-n", 20, "-s", 200000,
                           options=options, env={"BAREVERBS_ODP_BUDGET": 131072}):
        assert "20 iters in" in side.stdout and "invalid data" not in side.output
    assert [card["page_faults"] > 0 for card in counters(tmp_path / "stats")] == [True, True]


def test_perftest_connects_two_clients_by_rdma_cm(netns, build, tmp_path):
    owner = share(netns, build, "lo", "--trace")
    command = ["ib_write_bw", "-F", "-R", "-n", 50]
    options = ["--netdev", "lo", "--stats", tmp_path / "stats"]
    server = netns.start(*command, options=options)
    server.wait_until(lambda: "listening on port" in owner.output)
    netns.run(*command, "127.0.0.1", options=options)
    server.wait()
    assert max(card["rx_bytes"] for card in counters(tmp_path / "stats")) >= 50 * 65536
