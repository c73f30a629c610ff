# SPDX-License-Identifier: MIT
"""Drives the program of puppet.c."""
import subprocess


class Puppet:
    """A process with an open card, which obeys one order after another."""

    def __init__(self, host, build, *options, wrapper=()):
        self.process = host.start(*wrapper, build / "tests/interop/puppet", options=options,
                                  stdin=subprocess.PIPE)
        self.pid, self.orders = self.process.pid, 0
        self.card = self("open")

    def tell(self, order):
        self.process.popen.stdin.write(order.encode() + b"\n")
        self.process.popen.stdin.flush()
        self.orders += 1

    def answer(self):
        self.process.wait_until(lambda: self.process.stdout.count("\n") >= self.orders)
        return self.process.stdout.splitlines()[self.orders - 1]

    def __call__(self, order):
        self.tell(order)
        return self.answer()

    def connect(self, other):
        self(f"connect {other.card}")
        other(f"connect {self.card}")
