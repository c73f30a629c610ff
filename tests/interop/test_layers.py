# SPDX-License-Identifier: MIT
"""The check on includes: each way of crossing a layer is named, by file and line."""
import pytest

HEADERS = ["common/util/base.h", "common/util/thread.h", "driver/bus/bus.h", "driver/verbs/qp.h",
           "model/model.h", "model/fw/firmware.h", "model/host/host.h", "frontends/eventfd.h"]
LINES = [
    ("driver/verbs", '#include "bus/bus.h"', None),
    ("frontends/embedded", '#include "model/host/host.h"', None),
    ("model/host", "#include <pthread.h>", None),
    ("model/fw", "snprintf(text, size, format);", None),
    ("driver/bus", '#include "verbs/qp.h"', "may not include driver/verbs"),
    ("driver/bus", '#include "driver/verbs/qp.h"', "may not include driver/verbs"),
    ("driver/bus", "#  include <model/model.h>", "may not include model"),
    ("driver/abi", '#include "frontends/eventfd.h"', "may not include frontends"),
    ("common/util", '#include "model/model.h"', "may not include model"),
    ("model/host", '#include "bus/bus.h"', "may not include driver/bus"),
    ("model/host", '#include "model/fw/firmware.h"', "may not include model/fw"),
    ("model/queue", '#include "model/host/host.h"', "may not include model/host"),
    ("model/fw", "#include <pthread.h>", "no threads, clock or I/O"),
    ("model", '#include "util/thread.h"', "no threads, clock or I/O"),
    ("model/transport", "now = clock_now();", "no threads, clock or I/O"),
    ("driver/verbs", '#include "../bus/bus.h"', '"../"'),
    ("tests/unit", '#include "../../model/model.h"', '"../"'),
    ("driver/unknown", '#include "util/base.h"', "has no row"),
]


@pytest.mark.parametrize("folder, line, complaint", LINES)
def test_a_line_is_judged_by_its_folder(bareverbs, source, tmp_path, folder, line, complaint):
    for name in [*HEADERS, f"{folder}/sample.c"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"\n{line}\n" if name.endswith(".c") else "")
    check = bareverbs.call(source / "scripts/check-layers", tmp_path, check=False)
    if complaint:
        assert check.returncode == 1
        assert check.stdout.startswith(f"{folder}/sample.c:2: ") and complaint in check.stdout
    else:
        assert (check.returncode, check.output) == (0, "")
