# SPDX-License-Identifier: MIT
"""Linux with libmlx5 uses the model's XRC, DC and device memory."""
import sys
from pathlib import Path

import pytest

INTEROP = Path(__file__).resolve().parent.parent / "interop"
sys.path.append(str(INTEROP))
import pyverbs_suite  # noqa: E402


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
def guest(boot, shared):
    # Releasing a region of device memory makes some 6.1 kernels unmap a DMA address that they never
    # mapped (mlx5_free_priv_descs). Behind a translating IOMMU that is a warning, on any card.
    guest = boot(driver="none", shares=[shared], kernel_options=["iommu=pt"])
    guest.shell("dmesg --clear; modprobe -a mlx5_core mlx5_ib ib_uverbs")
    return guest


def test_the_stock_stack_exchanges_data_with_our_driver(guest, bareverbs, build, shared):
    exchange = [build / "tests/transports/exchange_transports", shared]
    bareverbs.fabric = guest.fabric
    host = bareverbs.start(*exchange, "server")
    assert "exchange: ok" in guest.call(*exchange, "client").stdout
    assert "exchange: ok" in host.wait().stdout
    assert guest.complaints() == []


def test_rdma_cores_own_tests_pass(guest):
    job = guest.call(INTEROP / "pyverbs_suite.py", "--dev", "mlx5_0", "--group", "xrc-dc-dm",
                     check=False, timeout=900)
    expected = dict.fromkeys(pyverbs_suite.groups()["xrc-dc-dm"], "PASS")
    assert pyverbs_suite.outcomes(job.stdout) == expected, job.output
    assert guest.complaints() == []
