# SPDX-License-Identifier: MIT
"""ucx_perftest on UCX's own mlx5 transports, for any build of UCX."""
import json
import re
from pathlib import Path
from typing import Any

import pytest

SIZE, COUNT = 20000, 8

# One pair of processes runs them all. Atomics of 4 bytes are masked ones, where DEVX is on.
TESTS = {
    "tag_short": "tag_bw -s 24", "tag_long": f"tag_bw -s {SIZE}",
    "put": f"ucp_put_bw -s {SIZE}", "get": f"ucp_get -s {SIZE}", "get_short": "ucp_get -s 48",
    "fadd": "ucp_fadd -s 8", "cswap": "ucp_cswap -s 8", "swap_masked": "ucp_swap -s 4",
}

every_way = pytest.mark.parametrize("transport, devx, link", [
    (transport, devx, link) for transport in ("rc", "ud", "dc") for devx in ("yes", "no")
    for link in ("ib", "roce")])

every_choice = pytest.mark.parametrize("options, direct", [([], True), (["--no-direct"], False)])


def run_pair(netns: Any, tmp_path: Path, program: str | Path, env: dict[str, str],
             options: list[str], tests: dict[str, str]) -> tuple[str, list[dict[str, Any]]]:
    """Gives the client's output, in which UCX names its transports, and both cards' counters."""
    batch, stats = tmp_path / "batch", tmp_path / "stats"
    batch.write_text("".join(f"{name} -t {test} -n {COUNT} -w 1\n" for name, test in tests.items()))
    command = [program, "-b", batch, "-f"]
    sides = netns.pair(*command, options=[*options, "--stats", stats],
                       env={**env, "UCX_LOG_LEVEL": "info", "UCX_NET_DEVICES": "model0:1"})
    for side in sides:
        assert not re.search(r"UCX +(ERROR|FATAL)", side.output), side
    output = sides[1].output
    for name in tests:
        assert re.search(rf"\b{name}\W+{COUNT}\s", output), sides[1]
    return output, [json.loads(line) for line in stats.read_text().splitlines()]


def check_direct(netns: Any, tmp_path: Path, program: str | Path, env: dict[str, str],
                 transport: str, devx: str, link: str) -> None:
    env = {**env, "UCX_TLS": f"{transport}_x", "UCX_IB_MLX5_DEVX": devx}
    output, cards = run_pair(netns, tmp_path, program, env, ["--direct", "--link", link], TESTS)
    assert f"{transport}_mlx5/model0:1" in output and "_verbs/model0" not in output
    assert {card["link"] for card in cards} == {link}
    assert sum(card["rx_bytes"] for card in cards) >= 3 * SIZE * COUNT


def check_choice(netns: Any, tmp_path: Path, program: str | Path, env: dict[str, str],
                 options: list[str], direct: bool) -> None:
    """Left to itself, UCX drives the model's queues only if it is invited to."""
    env = {**env, "UCX_TLS": "ib", "BAREVERBS_CHECK": "0"}
    output, _ = run_pair(netns, tmp_path, program, env, options, {"tag": TESTS["tag_long"]})
    assert ("_mlx5/model0" in output, "_verbs/model0" in output) == (direct, not direct)
