# SPDX-License-Identifier: MIT
"""Many connections over a bad link, and whose rdma_cm a program gets."""
import pytest

from connected import received

COUNT = 1000


@pytest.mark.parametrize("link, faults", [
    ("ib", "loss=5%"), ("roce", "loss=5%,duplicate=5%,reorder=5%")])
def test_connections_are_made_and_ended_with_nothing_left(netns, build, tmp_path, link, faults):
    churn = build / "tests/cm/churn"
    env = {"BAREVERBS_DEVICE": "model", "BAREVERBS_CM": "ours", "BAREVERBS_LINK": link,
           "BAREVERBS_FABRIC": netns.fabric, "BAREVERBS_FAULT": faults,
           "BAREVERBS_STATS": tmp_path / "stats"}
    server = netns.spawn(churn, "server", "127.0.0.1", COUNT, env=env).wait_until("listening")
    client = netns.call(churn, "client", "127.0.0.1", COUNT, env=env)
    for side in (client, server.wait()):
        assert f"{COUNT} connections left" in side.stdout
    assert [count >= COUNT * 2 * 256 for count in received(tmp_path / "stats")] == [True, True]


def test_the_kernels_is_left_alone_on_request(netns, build):
    """Its node is hidden, so that the result is the same on every machine."""
    hidden = ["unshare", "--mount", "sh", "-ec",
              '[ ! -d /dev/infiniband ] || mount -t tmpfs none /dev/infiniband; exec "$@"', "sh",
              build / "tests/cm/ids", "a_port_has_one_owner*"]
    netns.call(*hidden, env={"BAREVERBS_CM": "", "BAREVERBS_FABRIC": netns.fabric})
    theirs = netns.call(*hidden, env={"BAREVERBS_CM": "Kernel"}, check=False)
    assert theirs.returncode and "No such" in theirs.output


def test_a_choice_that_makes_no_sense_is_explained(netns, build):
    ids = netns.run(build / "tests/cm/ids", env={"BAREVERBS_CM": "mine"}, check=False)
    assert ids.returncode and 'BAREVERBS_CM is "mine"; it takes ours or kernel' in ids.stderr
