# SPDX-License-Identifier: MIT
"""The library's symbols. One that goes missing sends our objects into libibverbs, to crash."""
from pathlib import Path

import abi
import pytest


@pytest.fixture(scope="module")
def ours(build):
    return abi.exports(build / "driver/abi/libbareverbs.so")


def test_the_exports_are_those_on_record(ours):
    """A symbol with a version would not match, as it would not interpose."""
    assert ours == set(Path(__file__).with_name("exports.txt").read_text().split())


def test_every_function_that_can_receive_our_objects_is_ours(ours):
    include, libraries = (Path(abi.output_of("pkg-config", "--variable", name, "libmlx5").strip())
                          for name in ("includedir", "libdir"))
    receivers = abi.receivers(include, libraries)
    assert {"ibv_reg_mr", "ibv_ack_async_event", "mlx5dv_dr_domain_create"} < receivers
    assert receivers - ours == set()


def test_the_library_needs_few_others(build):
    needed = [line.split()[1].partition(".so")[0] for line in
              abi.output_of("objdump", "-p", build / "driver/abi/libbareverbs.so").splitlines()
              if "NEEDED" in line and "ld-linux" not in line]
    assert "libc" in needed and set(needed) <= {"libc", "libdeflate", "libibverbs", "libmlx5"}


def test_the_manual_lists_every_function_of_others_that_we_take_the_place_of(ours, source):
    own = ("ibv_", "_ibv_", "mlx5dv_", "_mlx5dv_", "bareverbs_", "mbps_to_ibv", "mult_to_ibv")
    manual = (source / "docs/discovery.md").read_text()
    others = {name for name in ours if not name.startswith(own)}
    assert "stat" in others and {name for name in others if f"`{name}`" not in manual} == set()
