# SPDX-License-Identifier: MIT
"""The model pins memory that another library watches too, and neither misses an unmapping."""
import subprocess

import pytest

HELPERS = [f"tests/support/{name}.c" for name in ("exit", "pair", "pattern", "rig", "work")]


@pytest.fixture(scope="module")
def program(source, tmp_path_factory):
    path = tmp_path_factory.mktemp("watchers") / "watchers"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-I.", "-Icommon", "-Iinclude", "-w",
                    "tests/programs/watchers.c", *HELPERS, "-libverbs", "-o", path],
                   cwd=source, check=True)
    return path


@pytest.mark.parametrize("options", [[], ["--device", "ff:00.0"]], ids=["embedded", "vfio"])
@pytest.mark.parametrize("watcher", ["ucx-first", "ucx-last", "userfaultfd"])
def test_the_watcher_hears_and_the_card_keeps_its_pages(bareverbs, program, watcher, options):
    assert bareverbs.run(program, watcher, options=options).stdout == "done\n"
