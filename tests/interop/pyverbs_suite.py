#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Run rdma-core's own tests, unmodified, on a device. A skip counts as a failure.

The tests come from python3-pyverbs' documentation folder. They run in this process, so start it
the way that the device needs:

    bareverbs run -- tests/interop/pyverbs_suite.py --dev model0 --group verbs
    bareverbs run --stock -- tests/interop/pyverbs_suite.py --pci-dev 0000:ff:00.0 test_mlx5_vfio
"""

import argparse
import faulthandler
import gzip
import importlib
import os
import sys
import tempfile
import time
import types
import unittest
from collections.abc import Iterator
from pathlib import Path

UPSTREAM = Path("/usr/share/doc/rdma-core/tests")
MUST_PASS = Path(__file__).with_name("pyverbs-must-pass.txt")

# These have a race, which --check makes them lose. docs/testing.md says which.
RACY = ["test_cq.CQTest.test_resize_cq"] if os.environ.get("BAREVERBS_TEST_CHECK") else []

# These cannot pass on any device with the packages of Debian 13. rdma-core 56 no longer has the
# first. The second gives scapy 8 bytes to parse as a whole EQE, which then raises an exception.
OUTDATED = ["test_odp.OdpTestCase.test_odp_rc_srq_traffic",
            "test_mlx5_vfio.Mlx5VfioTrafficTest.test_mlx5vfio_async_event"]


def left_out() -> list[str]:
    """libibverbs.so.1.14.44.0 is of rdma-core 44."""
    releases = [int(library.name.split(".")[4])
                for library in Path("/usr/lib").glob("*/libibverbs.so.1.*.*.*")]
    return RACY + (OUTDATED if max(releases, default=0) >= 56 else [])


def groups() -> dict[str, list[str]]:
    """The names of the tests that must pass, by group."""
    found: dict[str, list[str]] = {}
    names: list[str] = []
    unwanted = left_out()
    for line in MUST_PASS.read_text().splitlines():
        if line.startswith("["):
            names = found.setdefault(line.strip("[]"), [])
        elif line and not line.startswith("#") and line not in unwanted:
            names.append(line)
    return found


def outcomes(output: str) -> dict[str, str]:
    """From this program's output: PASS, FAIL or SKIP for each test that ended."""
    lines = (line.split() for line in output.splitlines())
    return {words[1]: words[0] for words in lines
            if len(words) > 1 and words[0] in ("PASS", "FAIL", "SKIP")}


def unpack(folder: Path) -> None:
    if not UPSTREAM.is_dir():
        sys.exit(f"{UPSTREAM} is missing: install python3-pyverbs, with its documentation")
    for source in UPSTREAM.glob("*.py*"):
        data = source.read_bytes()
        target = folder / source.name.removesuffix(".gz")
        target.write_bytes(gzip.decompress(data) if source.suffix == ".gz" else data)


def adopt(folder: Path, options: list[str]) -> None:
    """Make the folder the package `tests`, without importing all of it as upstream does."""
    package = types.ModuleType("tests")
    package.__path__ = [str(folder)]
    sys.modules["tests"] = package
    sys.path.insert(0, str(folder))
    sys.argv[1:] = options
    importlib.import_module("args_parser").parser.parse_args()
    importlib.import_module("tests.utils")  # first, as its imports are circular


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from flatten(test)
        else:
            yield test


def run_one(test: unittest.TestCase, timeout: float) -> bool:
    result = unittest.TestResult()
    start = time.monotonic()
    faulthandler.dump_traceback_later(timeout, exit=True)
    unittest.TestSuite([test]).run(result)
    faulthandler.cancel_dump_traceback_later()

    verdict = "FAIL" if not result.wasSuccessful() else "SKIP" if result.skipped else "PASS"
    print(f"{verdict} {test.id().removeprefix('tests.')} ({time.monotonic() - start:.2f} s)")
    for _, details in result.errors + result.failures + result.skipped:
        print("".join(f"    | {line}\n" for line in details.splitlines()), end="")
    sys.stdout.flush()
    return verdict == "PASS"


def run(names: list[str], timeout: float) -> bool:
    loader = unittest.TestLoader()
    passes = [run_one(test, timeout) for name in names
              for test in flatten(loader.loadTestsFromName(f"tests.{name}"))]
    print(f"{sum(passes)} of {len(passes)} passed")
    return bool(passes) and all(passes)


def main() -> int:
    # test_mlx5vfio_async_event needs its new thread to get the interpreter a few times before a
    # port comes up. A card takes seconds over that, and the model less than three switches of 5 ms.
    sys.setswitchinterval(0.0002)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tests", nargs="*", metavar="TEST", help="a module, a class or a test")
    parser.add_argument("--group", action="append", default=[], choices=list(groups()),
                        help="a group of the tests that must pass (repeatable)")
    parser.add_argument("--dev", help="the RDMA device's name")
    parser.add_argument("--pci-dev", help="the PCI address, for the VFIO tests")
    parser.add_argument("--gid", help="the GID index")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each test")
    arguments = parser.parse_args()

    names = [name for group in arguments.group for name in groups()[group]] + arguments.tests
    if not names:
        parser.error("name a group or a test")
    options = {"--dev": arguments.dev, "--pci-dev": arguments.pci_dev, "--gid": arguments.gid}

    faulthandler.enable()
    sys.dont_write_bytecode = True
    with tempfile.TemporaryDirectory(prefix="pyverbs-") as folder:
        unpack(Path(folder))
        adopt(Path(folder), [f"{name}={value}" for name, value in options.items() if value])
        return 0 if run(names, arguments.timeout) else 1


if __name__ == "__main__":
    sys.exit(main())
