# SPDX-License-Identifier: MIT
"""Part of the verbs suite, as the client of a shared RoCE card. The guest runs all of it, on
InfiniBand."""
import json
import re

import pytest


@pytest.mark.parametrize("name", ["transfer", "events", "devx", "window", "multicast", "odp-faults",
                                  "cm-ids", "xrc", "dc", "device-memory"])
def test_it_passes_as_a_client(bareverbs, build, source, name):
    test, = [test for test in json.loads((build / "meson-info/intro-tests.json").read_text())
             if test["name"] == name]
    process = bareverbs.run(
        source / "tests/share/as-client", build / "bench/libpreloaded_owner.so", *test["cmd"],
        options=["--device", "ff:00.0", "--link", "roce"], env={"BAREVERBS_TEST_SHRINK": 64})
    output = process.stdout + process.stderr
    begun = re.findall(r"\[ RUN      \] (.*)", output)
    assert begun and begun == re.findall(r"\[       OK \] (.*)", output)
