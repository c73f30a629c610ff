# SPDX-License-Identifier: MIT
"""The examples do what their comments say."""
import pytest

PCI = "0000:ff:00.0"


@pytest.mark.parametrize("options", [["--link", "ib"], ["--link", "roce"], ["--device", PCI]],
                         ids=" ".join)
def test_rdma_write_delivers_its_message(bareverbs, build, options):
    example = bareverbs.run(build / "examples/rdma_write", options=options)
    assert 'success; the target holds "Hello through the card"' in example.stdout


def test_event_loop_sees_the_link_drop_amid_page_requests(bareverbs, build):
    faults = ["--fault", "link-down=500,page-cycle=1000"]
    bareverbs.start(build / "examples/event_loop", PCI, 600, options=faults).wait_until(
        "event: port error")


def test_event_loop_ends_in_good_order(bareverbs, build):
    assert bareverbs.run(build / "examples/event_loop", PCI, 1).output == ""
