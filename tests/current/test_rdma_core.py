# SPDX-License-Identifier: MIT
"""The same binary on a current rdma-core, installed under $BAREVERBS_TEST_RDMA_CORE."""
import os
from pathlib import Path

import abi
import pytest


@pytest.fixture(scope="module")
def prefix():
    return Path(os.environ["BAREVERBS_TEST_RDMA_CORE"]).resolve()


@pytest.fixture
def env(prefix):
    return {"LD_LIBRARY_PATH": prefix / "lib"}


def test_its_ibv_devinfo_runs_on_its_own_libraries(bareverbs, prefix, env):
    devinfo = bareverbs.run(prefix / "bin/ibv_devinfo", "-v", env=env | {"LD_DEBUG": "libs"})
    assert f"calling init: {prefix}/" in "".join(
        line for line in devinfo.stderr.splitlines() if "libibverbs.so" in line)
    assert "model0" in devinfo.stdout and "PORT_ACTIVE" in devinfo.stdout


@pytest.mark.parametrize("program, flags", [("rc", []), ("rc", ["-e", "-N"]), ("rc", ["-o"]),
                                            ("uc", []), ("ud", []), ("srq", [])])
def test_its_pingpongs_run(netns, prefix, env, program, flags):
    for side in netns.pair(prefix / f"bin/ibv_{program}_pingpong", "-c", *flags, env=env):
        assert "1000 iters" in side.stdout and "invalid data" not in side.output


def test_bytes_arrive_whole(netns, build, env):
    exchange = build / "tests/support/exchange"
    for side in netns.pair(exchange, "--listen", "127.0.0.1:18515", env=env,
                           client=[exchange, "--connect", "127.0.0.1:18515"]):
        assert "exchange: ok" in side.stdout


def test_every_function_of_its_that_can_receive_our_objects_is_ours(build, prefix):
    receivers = abi.receivers(prefix / "include", prefix / "lib")
    assert "ibv_reg_mr" in receivers
    assert receivers - abi.exports(build / "driver/abi/libbareverbs.so") == set()
