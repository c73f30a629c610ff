# SPDX-License-Identifier: MIT
"""rdma-core's own tests pass on the driver, unmodified."""
import sys

import pytest

import pyverbs_suite

PCI = "0000:ff:00.0"
GROUPS = pyverbs_suite.groups()

# Each run is a group, the options of `bareverbs run`, and those of the suite.
RUNS = {
    "ib": ("verbs", ["--link", "ib"], ["--dev", "model0"]),
    "roce": ("verbs", ["--link", "roce"], ["--dev", "model0"]),
    "devx": ("vfio", [], ["--dev", "model0", "--pci-dev", PCI]),
    "devx-on-vfio": ("vfio", ["--device", PCI], ["--dev", "vfio0", "--pci-dev", PCI]),
}


@pytest.fixture(scope="module")
def outputs():
    return {}


@pytest.mark.parametrize("run, name", [
    (run, name) for run, (group, _, _) in RUNS.items() for name in GROUPS[group]])
def test_upstream(bareverbs, outputs, run, name):
    """The whole group runs once, in one process as upstream runs it."""
    group, options, arguments = RUNS[run]
    if run not in outputs:
        outputs[run] = "the run did not finish"
        outputs[run] = bareverbs.run(
            sys.executable, pyverbs_suite.__file__, "--group", group, *arguments,
            options=options, check=False, timeout=500).output
    output = outputs[run]
    if pyverbs_suite.outcomes(output).get(name) != "PASS":
        pytest.fail(output[max(output.find(f" {name} "), 0):][:4000], pytrace=False)


def test_a_skip_is_a_failure(bareverbs):
    name = "test_qp.QPTest.test_create_raw_qp_no_attr"
    suite = bareverbs.run(sys.executable, pyverbs_suite.__file__, name, check=False)
    assert (suite.returncode, pyverbs_suite.outcomes(suite.stdout)) == (1, {name: "SKIP"})
