# SPDX-License-Identifier: MIT
"""Which functions a library exports, and which of rdma-core's can be handed one of our objects."""
import re
import subprocess
from pathlib import Path

OUR_OBJECTS = re.compile(
    r"struct (ibv_(device|context|pd|mr|mw|cq|cq_ex|qp|qp_ex|srq|ah|buf|comp_channel|"
    r"async_event)|mlx5dv_(obj|qp_ex|mkey|mkey_init_attr|devx_(obj|umem|uar|eq|msi_vector))) \*")


def output_of(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, text=True,
                          capture_output=True).stdout


def exports(library: Path) -> set[str]:
    """With the version, if a symbol has one."""
    table = output_of("readelf", "--wide", "--dyn-syms", library)
    return set(re.findall(r" (?:GLOBAL|WEAK) +(?:DEFAULT|PROTECTED) +\d+ (\S+)", table))


def receivers(include: Path, libraries: Path) -> set[str]:
    code = output_of("cc", "-E", "-P", "-I", include, include / "infiniband/mlx5dv.h")
    public = {symbol.partition("@")[0] for name in ("libibverbs.so.1", "libmlx5.so.1")
              for symbol in exports(libraries / name)}
    return {name for name, parameters in re.findall(r"(\w+)\s*\(([^(){};]*)\)\s*;", code)
            if name in public and OUR_OBJECTS.search(" ".join(parameters.split()))}
