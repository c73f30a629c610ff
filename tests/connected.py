# SPDX-License-Identifier: MIT
"""Running programs that meet through rdma_cm, whose ports the kernel knows nothing of."""
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

SWITCHES = ("State", "voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")


def program_of(pid: int) -> int:
    """Under --check, `bareverbs run` stays behind, and the program is its child."""
    try:
        if Path(f"/proc/{pid}/exe").resolve().name == "bareverbs":
            return int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])
    except (OSError, IndexError):
        pass
    return pid


def threads(pid: int) -> list[dict[str, str]]:
    """The status of each thread; none if the process is changing."""
    tasks = Path(f"/proc/{program_of(pid)}/task")
    try:
        texts = [(task / "status").read_text() for task in tasks.iterdir()]
    except OSError:
        return []
    return [{name: value.strip() for name, _, value in
             (line.partition(":") for line in text.splitlines())} for text in texts]


def processor_ticks(pid: int) -> int:
    stat = Path(f"/proc/{program_of(pid)}/stat")
    return sum(map(int, stat.read_text().rpartition(")")[2].split()[11:13]))


def wait_bound(server: Any) -> Any:
    """Waits until the program has bound an id and has since gone to sleep, or spun for a tenth of
    a second of its own time. By then it listens, if it is going to."""
    def snapshot() -> list[list[str]]:
        return [[thread[name] for name in SWITCHES] for thread in threads(server.pid)]

    def settled() -> bool:
        before = snapshot()
        time.sleep(0.002)
        asleep = all(row[0][0] == "S" for row in before) and snapshot() == before != []
        return asleep or processor_ticks(server.pid) > bound_at + 10

    server.wait_until(lambda: any(
        thread["Name"] == "bareverbs-cm" for thread in threads(server.pid)))
    bound_at = processor_ticks(server.pid)
    return server.wait_until(settled)


def meet(host: Any, server: Sequence[Any], client: Sequence[Any], **keywords: Any) -> list[Any]:
    """Runs a server and, once it listens, its client. Both must succeed."""
    sides = [wait_bound(host.start(*server, **keywords)), host.run(*client, **keywords)]
    sides[0].wait()
    return sides


def received(stats: Path) -> list[int]:
    """The bytes that each card of a --stats file received, if any, from the least to the most."""
    cards = [json.loads(line) for line in stats.read_text().splitlines()]
    return sorted(card["rx_bytes"] for card in cards if card["rx_bytes"])
