# SPDX-License-Identifier: MIT
"""Several modelled cards in a process, their names, and `bareverbs env`."""
import json
import os
import re
import shutil

import pytest
from puppet import Puppet


def devices(process):
    return dict(re.findall(r"^ +(\S+)\s+([0-9a-f]{16})$", process.stdout, re.M))


@pytest.mark.parametrize("options, names", [
    ("--cards 3", "model0 model1 model2"),
    ("--device model --device MODEL", "model0 model1"),
    ("--device model0,model1,model0", "model0 model1"),
    ("--device model --cards 2 --name mlx5", "mlx5_0 mlx5_1"),
    ("--name mlx5_0", "mlx5_0"),
    ("--name mlx5_bond_9 --cards 2", "mlx5_bond_9 mlx5_bond_10"),
    ("--name rxe0 --cards 2", "rxe0 rxe1"),
    ("--name rocep1s0f1 --cards 2", "rocep1s0f1 rocep1s0f2"),
    ("--name ib_09 --cards 2", "ib_09 ib_10"),
    ("--name lab", "lab_0"),
    ("--name mlx5_ --device ff:00.0", "mlx5_0"),
])
def test_cards_have_their_names_and_each_a_guid_of_its_own(bareverbs, options, names):
    found = devices(bareverbs.run("ibv_devices", options=options.split()))
    assert list(found) == names.split() and len(set(found.values())) == len(found)
    listed = bareverbs.run("ls", "/sys/class/infiniband", options=options.split()).stdout
    assert set(listed.split()) >= set(found)


def test_the_most_cards_all_open(bareverbs):
    found = devices(bareverbs.run("ibv_devices", options=["--cards", 64]))
    assert len(set(found.values())) == 64


@pytest.mark.parametrize("link", ["ib", "roce"])
def test_two_cards_of_a_process_talk_over_the_fabric_and_fail_apart(bareverbs, build, link):
    puppet = Puppet(bareverbs, build, "--cards", 2, "--name", "mlx5", "--link", link)
    puppet("join mlx5_1")
    assert puppet("write") == "success"
    bareverbs.cli("fabric", "--fabric", bareverbs.fabric, "fault", "mlx5_0", "link-down")
    first, second = json.loads(
        bareverbs.cli("fabric", "--fabric", bareverbs.fabric, "--json").stdout)["cards"]
    assert (first["card"], first["state"]) == (f"{puppet.pid}/mlx5_0", "down")
    assert (second["card"], second["state"]) == (f"{puppet.pid}/mlx5_1", "active")
    assert first["counters"]["rx_bytes"] == second["counters"]["tx_bytes"] > 64 << 10


def test_a_card_keeps_its_identity_whichever_opens_first(bareverbs, build):
    orders = "open-named model0 close open-named model1 close open-named model0"
    first, second, again = (card[:32] for card in bareverbs.run(
        build / "tests/interop/puppet", orders, options=["--cards", 2]).stdout.split())
    assert first == again != second


def test_two_cards_on_an_interface_each_take_an_address_and_talk(netns, build):
    netns.call("sh", "-c", "PATH=$PATH:/usr/sbin; ip address add 127.0.0.2/8 dev lo; "
                           "ip address delete ::1/128 dev lo; true")
    options = ["--cards", 2, "--netdev", "lo"]
    assert len(set(devices(netns.run("ibv_devices", options=options)).values())) == 2
    done = netns.run(build / "tests/interop/puppet", "open join model1 write", options=options)
    assert "success" in done.stdout


def test_a_script_that_names_a_mellanox_device_runs(netns):
    netns.pair("ibv_rc_pingpong", "-d", "mlx5_1", "-c", "-n", 10,
               options=["--cards", 2, "--name", "mlx5", "--require-traffic"])


@pytest.mark.parametrize("line, named", [
    ("run --cards 0", "--cards"), ("run --cards 65", "64"), ("run --device model64", "64"),
    ("run --cards 1 --device model,model", "2 modelled cards are named"),
    ("run --cards 2 --stock", "--cards"), ("run --device model,model --stock", "--stock takes one"),
    ("run --cards 2 --device ff:00.0", "cannot be combined"),
    ("run --name ../x", '--name is "../x"'), ("run --name 5", "a letter"),
    ("run --name " + "x" * 14, "15 bytes"), ("run --name mlx5 --stock", "--name"),
    ("env --require-traffic", "before the runner"), ("env --json --plain", "choose one"),
])
def test_what_cannot_be_is_refused(bareverbs, line, named):
    words = line.split() + ["echo", "ran"] * line.startswith("run")
    process = bareverbs.cli(*words, check=False)
    assert (process.returncode, process.stdout) == (2, "") and named in process.stderr


def test_a_shell_that_takes_the_environment_runs_programs_on_the_model(bareverbs, build, tmp_path):
    stats = tmp_path / "it's $(a) `b` \"c\"\n\\"
    script = ('for twice in 1 2; do eval "$("$0" env --name mlx5 --fabric "$1" --stats "$2")"; done'
              '; "$3" "open-named mlx5_0 loop write"; echo "$LD_PRELOAD"')
    done = bareverbs.call("sh", "-ec", script, build / "cli/bareverbs", bareverbs.fabric, stats,
                          build / "tests/interop/puppet")
    assert "success" in done.stdout and done.stdout.count("libbareverbs.so") == 1
    assert json.loads(stats.read_text())["tx_bytes"] > 64 << 10
    refusal = bareverbs.cli("env", "--plain", "--stats", stats, check=False)
    assert refusal.stdout == "" and "line break" in refusal.stderr


@pytest.mark.parametrize("options", [["--link", "roce", "--cards", "2"], ["--stock"]])
def test_it_is_the_environment_of_run_in_every_format(bareverbs, options):
    def variables(*words):
        return dict(line.split("=", 1) for line in bareverbs.cli(*words).stdout.splitlines()
                    if line.startswith(("BAREVERBS_", "LD_PRELOAD=", "ASAN_OPTIONS=")))
    of_run = variables("run", *options, "env")
    del of_run["BAREVERBS_RUN_PID"]
    assert variables("env", "--plain", *options) == of_run
    assert json.loads(bareverbs.cli("env", "--json", *options).stdout) == of_run


def test_json_holds_any_text_and_refuses_other_bytes(bareverbs):
    name = 'é "\\\n'
    variables = json.loads(bareverbs.cli("env", "--json", "--fabric", name).stdout)
    assert variables["BAREVERBS_FABRIC"] == name
    refusal = bareverbs.cli("env", "--json", "--fabric", "caf\udce9", check=False)
    assert (refusal.returncode, refusal.stdout) == (1, "") and "not UTF-8" in refusal.stderr


def test_it_works_from_a_folder_with_a_blank_in_its_name(bareverbs, build, tmp_path):
    for file in "cli/bareverbs", "driver/abi/libbareverbs.so.0":
        os.makedirs((tmp_path / "a b" / file).parent)
        shutil.copy(build / file, tmp_path / "a b" / file)
    done = bareverbs.call("sh", "-c", 'eval "$("$0" env --fabric "$1")"; ibv_devices',
                          tmp_path / "a b/cli/bareverbs", bareverbs.fabric)
    assert list(devices(done)) == ["model0"]
