#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Writes the two headers that the layout check is built from.

linux_mlx5.h has the parts of Linux's mlx5 headers that compile outside the kernel. namesakes.h
has the default check of each row and constant that the C files beside this script do not name.

Usage: generate.py SOURCE_FOLDER OUTPUT_FOLDER
"""
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The tables have Linux 6.1's names, so its headers are preferred.
LINUX_HEADERS = ["linux-headers-6.1.*/include/linux/mlx5", "*/include/linux/mlx5"]
HEADERS = ["device.h", "driver.h", "qp.h", "cq.h", "doorbell.h", "eq.h", "port.h", "vport.h",
           "../../rdma/ib_mad.h", "../../rdma/ib_sa.h", "../../rdma/ib_smi.h"]

KERNEL_IDIOMS = """\
#include <linux/types.h>
typedef __u8 u8; typedef __u16 u16; typedef __u32 u32; typedef __u64 u64;
#define __packed __attribute__((packed))
#define struct_group(name, ...) struct { __VA_ARGS__ }
#define DECLARE_FLEX_ARRAY(type, name) type name[0]
#define BIT(n) (1ul << (n))
#define BIT_ULL(n) (1ull << (n))
#define GENMASK(high, low) ((2ul << (high)) - (1ul << (low)))
#define cpu_to_be16(n) (n)
#define cpu_to_be32(n) (n)
#define PAGE_SIZE 4096
typedef __be64 ib_sa_comp_mask;
#define IB_SA_COMP_MASK(n) BIT_ULL(n)
#define IB_MGMT_SA_DATA
"""


def code_of(path: Path) -> str:
    return re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S)


def find_linux() -> Path:
    for pattern in LINUX_HEADERS:
        if found := sorted(Path("/usr/src").glob(pattern)):
            return found[-1]
    sys.exit("The layout check needs Linux's headers in /usr/src; `make test` installs them.")


def extract(folder: Path, checks: str) -> Iterator[str]:
    """Every constant, and the structs that the checks name, with those that they contain."""
    text = "".join(code_of(folder / name) for name in HEADERS).replace("\\\n", "")
    words = set(re.findall(r"\w+", text + code_of(folder / "mlx5_ifc.h")))
    asked = set(re.findall(r"LINUX_HAS_(\w+)", checks))
    yield from (f"#define LINUX_HAS_{word}" for word in sorted(asked & words))
    yield KERNEL_IDIOMS
    yield f'#include "{folder}/mlx5_ifc.h"'
    yield from re.findall(r"^#define (?!MLX5_SET_HOST_ENDIANNESS)\w+[ \t]+\S.*$", text, re.M)
    yield from (enum for enum in re.findall(r"^enum[ \w]*\{.*?^\};", text, re.M | re.S)
                if not re.search(r"\b(IB_|NUMA_|ETH_ALEN|sizeof)", enum))

    records = {match[1]: match[0] for match in
               re.finditer(r"^(?:struct|union) (\w+) \{.*?^\}[ \w]*;", text, re.M | re.S)}
    wanted = set(re.findall(r"\w+", checks))
    for name in reversed(records):
        if name in wanted:
            wanted.update(re.findall(r"(?:struct|union) (\w+)", records[name]))
    yield from (record for name, record in records.items() if name in wanted)


def calls(text: str, macros: str) -> Iterator[list[str]]:
    """Each use of one of the macros, as its name and then its arguments."""
    for macro, arguments in re.findall(rf"^\s*({macros})\((.*)", text, re.M):
        yield [macro, *(word.strip(" )") for word in arguments.split(","))]


def check_rows(tables: str, checks: str) -> Iterator[str]:
    sized = {call[1] for call in calls(checks, "SIZE|IFC_SIZE|LIKE")}
    structs = {call[1]: call[2] for call in calls(checks, "LIKE|MEMBERS")}
    named = {(call[1], call[2]) for call in
             calls(checks, "AT|MASKED|MEMBER|PART|IFC|IFC_TAIL|ACCESSOR")}
    for _, layout, _ in calls(tables, "LAYOUT"):
        if layout not in sized:
            yield f"IFC_SIZE({layout}, {layout})"
    for kind, layout, name, *rest in calls(tables, "FIELD|FIELD64|BYTES|CHILD"):
        if (layout, name) in named:
            continue
        if layout in structs:
            yield f"MEMBER({layout}, {name}, {structs[layout]}, {name})"
        elif kind == "CHILD":
            yield f"IFC_CHILD({layout}, {name}, {rest[-1]})"
        elif kind == "BYTES" and int(rest[-1], 0) == 0:
            yield f"IFC_TAIL({layout}, {name}, {layout}, {name})"
        else:
            yield f"IFC({layout}, {name}, {layout}, {name})"


def check_constants(prm: Path, checks: str) -> Iterator[str]:
    named = {call[1] for call in calls(checks, "VALUE")}
    commands = calls(code_of(prm / "commands.def"), "COMMAND|OPAQUE")
    names = [f"CMD_OP_{call[1]}" for call in commands]
    for header in sorted(prm.glob("*.h")):
        yield f'#include "prm/{header.name}"'
        code = code_of(header)
        names += re.findall(r"^#define PRM_(\w+)[ \t]+\S", code, re.M)
        for enum in re.findall(r"\benum[ \w]*\{.*?\}", code, re.S):
            names += re.findall(r"[{,]\s*PRM_(\w+)\s*(?=[=,}])", enum)
    yield from (f"VALUE({name}, MLX5_{name})" for name in names if name not in named)


def main(source: Path, output: Path) -> None:
    prm = source / "common/prm"
    checks = "".join(code_of(path) for path in sorted(source.glob("tests/layout/*.c")))
    tables = "".join(code_of(path) for path in sorted(prm.glob("tables/*.def")))
    namesakes = [*check_rows(tables, checks), *check_constants(prm, checks)]
    for name, lines in (("linux_mlx5.h", extract(find_linux(), checks)),
                        ("namesakes.h", namesakes)):
        (output / name).write_text("\n".join(lines) + "\n")

    inputs = [*prm.glob("*.h"), *prm.rglob("*.def"), *source.glob("tests/layout/*.c")]
    (output / "namesakes.d").write_text(
        f"{output / 'linux_mlx5.h'}: " + " ".join(str(p).replace(" ", r"\ ") for p in inputs))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
