# SPDX-License-Identifier: MIT
"""Drives the program of puppet.c."""
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any


class Puppet:
    """A process with an open card, which obeys one order after another."""

    def __init__(self, host: Any, build: Path, *options: str, wrapper: Sequence[str] = ()) -> None:
        self.process = host.start(*wrapper, build / "tests/interop/puppet", options=options,
                                  stdin=subprocess.PIPE)
        self.pid, self.orders = self.process.pid, 0
        self.card = self("open")

    def tell(self, order: str) -> None:
        self.process.popen.stdin.write(order.encode() + b"\n")
        self.process.popen.stdin.flush()
        self.orders += 1

    def answer(self) -> str:
        self.process.wait_until(lambda: self.process.stdout.count("\n") >= self.orders)
        return self.process.stdout.splitlines()[self.orders - 1]

    def __call__(self, order: str) -> str:
        self.tell(order)
        return self.answer()

    def connect(self, other: "Puppet") -> None:
        self(f"connect {other.card}")
        other(f"connect {self.card}")
