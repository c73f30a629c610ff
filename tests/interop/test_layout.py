# SPDX-License-Identifier: MIT
"""The layout check itself: a wrong row, or one that nothing confirms, must not compile."""
import shutil
import sys

import pytest

MISTAKES = {
    "moved field": ("tables/memory.def", "(mkc, pd, 0x0c, 23, 0)", "(mkc, pd, 0x0c, 24, 1)",
                    "mkc.pd is not where"),
    "narrow field": ("tables/work.def", "(wqe_ctrl, ds, 0x04, 5, 0)", "(wqe_ctrl, ds, 0x04, 4, 0)",
                     "wqe_ctrl.ds is not where"),
    "wrong size": ("tables/eqe.def", "LAYOUT(eqe, 0x40)", "LAYOUT(eqe, 0x44)", "eqe has the wrong"),
    "wrong child": ("tables/memory.def", "0x10, mkc)", "0x10, eqc)", "is not a eqc"),
    "unchecked field": ("tables/work.def", "LAYOUT(cqe, 0x40)",
                        "LAYOUT(cqe, 0x40)\nFIELD(cqe, invented, 0x00, 0, 0)", "invented"),
    "unchecked layout": ("tables/work.def", "LAYOUT(cqe, 0x40)",
                         "LAYOUT(cqe, 0x40)\nLAYOUT(invented, 4)", "invented"),
    "wrong opcode": ("commands.def", "(NOP, 0x80d", "(NOP, 0x80c", "PRM_CMD_OP_NOP differs"),
    "wrong constant": ("work.h", "PRM_OPCODE_UMR = 0x25", "PRM_OPCODE_UMR = 0x26",
                       "PRM_OPCODE_UMR differs"),
    "unchecked constant": ("work.h", "PRM_OPCODE_UMR = 0x25,",
                           "PRM_OPCODE_UMR = 0x25, PRM_INVENTED,", "MLX5_INVENTED"),
}


@pytest.fixture
def copy(source, tmp_path):
    for folder in ("common/prm", "common/util", "tests/layout"):
        shutil.copytree(source / folder, tmp_path / folder)
    return tmp_path


def compile_check(bareverbs, copy):
    bareverbs.call(sys.executable, copy / "tests/layout/generate.py", copy, copy)
    return bareverbs.call("cc", "-fsyntax-only", "-I", copy, "-I", copy / "common",
                          copy / "tests/layout/linux.c", check=False)


def test_the_tables_compile_as_they_are(bareverbs, copy):
    assert compile_check(bareverbs, copy).returncode == 0


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_fails_the_build_by_name(bareverbs, copy, mistake):
    name, right, wrong, message = MISTAKES[mistake]
    path = copy / "common/prm" / name
    assert right in path.read_text()
    path.write_text(path.read_text().replace(right, wrong, 1))
    compiler = compile_check(bareverbs, copy)
    assert compiler.returncode and message in compiler.stderr, compiler
