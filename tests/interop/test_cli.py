# SPDX-License-Identifier: MIT
"""The bareverbs command, on the model."""
import json
import re
import signal

import pytest

VERBS = ["run", "env", "fabric", "demo", "list", "doctor", "bind", "unbind", "info", "selftest",
         "serve", "share"]


def options_of(bareverbs, verb):
    return re.findall(r"^  (--[a-z-]+)", bareverbs.cli(verb, "--help").stdout, re.M)


def test_the_help_lists_every_verb(bareverbs):
    verbs = bareverbs.cli("--help").stdout.partition("Verbs:")[2].partition("\n\n")[0]
    assert re.findall(r"^  (\w+)", verbs, re.M) == VERBS
    assert re.fullmatch(r"bareverbs \d+\.\d+\.\d+\n", bareverbs.cli("--version").stdout)


@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_has_examples_and_its_options_are_in_the_manual(bareverbs, source, verb):
    examples = bareverbs.cli(verb, "--help").stdout.partition("Examples:")[2]
    manual = (source / "man/bareverbs.1").read_text().replace("\\-", "-")
    assert f"bareverbs {verb}" in examples
    assert f".B {verb}\n" in manual
    assert [name for name in options_of(bareverbs, verb) if name not in manual] == []


@pytest.mark.parametrize("line, named", [
    ("", "Usage"),
    ("runn", "runn"),
    ("run", "PROGRAM"),
    ("run --lnk roce -- echo ran", "--lnk"),
    ("run --link rocket -- echo ran", "rocket"),
    ("run --link -- echo ran", "--link"),
    ("run --link= -- echo ran", "--link"),
    ("run --trace=1 -- echo ran", "--trace"),
    ("run --fault los=0.1 -- echo ran", "los"),
    ("run --fault loss=2 -- echo ran", "loss"),
    ("run --fault loss=0.1 --fault seed=x -- echo ran", "seed"),
    ("run --device 3b:00.9 -- echo ran", "3b:00.9"),
    ("run --device nosuch0 -- echo ran", "nosuch0"),
    ("run --device lo -- echo ran", '"lo" does not belong to a PCI card'),
    ("run --device , -- echo ran", "--device"),
    ("run --device fe:1f.7 --link roce -- echo ran", "--link"),
    ("run --device fe:1f.7 --stock -- echo ran", "--stock"),
    ("run --netdev nosuch0 -- echo ran", "nosuch0"),
    ("run --link ib --netdev lo -- echo ran", "--netdev"),
    (f"run --fabric {'x' * 200} -- echo ran", "--fabric"),
    ("run --address 10.0.0.256/24 -- echo ran", "10.0.0.256"),
    ("run --neighbor 10.0.0.1=02:00 -- echo ran", "02:00"),
    ("run --cmd-timeout-ms soon -- echo ran", "soon"),
    ("run --pcap /nonexistent/a.pcap -- echo ran", "/nonexistent/a.pcap"),
    ("run --stats / -- echo ran", "--stats"),
    ("run --netdev 192.0.2.99 -- echo ran", "192.0.2.99"),
    ("run --pcap /dev/null -- echo ran", "not a regular file"),
    ("run --pcap - -- echo ran", "not standard output"),
    ("run --stock --address 10.0.0.1 -- echo ran", "--address is for"),
    ("run --stock --neighbor 10.0.0.2=02:00:00:00:00:02 -- echo ran", "--neighbor is for"),
    ("run --stock --cmd-timeout-ms 5 -- echo ran", "--cmd-timeout-ms is for"),
    ("list --device model", "--device"),
    ("list extra", "extra"),
    ("bind", "PCI"),
    ("bind --dry-run ../..", "../.."),
    ("doctor fe:1f.7 fe:1f.6", "fe:1f.6"),
    ("info --device model --device fe:1f.7", "one card"),
    ("serve", "--socket"),
])
def test_a_mistake_is_named_and_nothing_runs(bareverbs, line, named):
    process = bareverbs.cli(*line.split(), check=False)
    assert (process.returncode, process.stdout) == (2, ""), process
    assert named in process.stderr


def test_no_direct_is_refused_where_it_could_do_nothing(bareverbs):
    process = bareverbs.run("true", options=["--device", "0000:ff:00.0", "--no-direct"],
                            check=False)
    assert process.returncode == 2 and "--no-direct cannot hide a card" in process.stderr


def test_a_variable_stands_in_for_its_option_and_yields_to_it(bareverbs):
    show = ["printenv", "BAREVERBS_LINK"]
    assert bareverbs.run(*show, env={"BAREVERBS_LINK": "roce"}).stdout == "roce\n"
    assert bareverbs.run(*show, env={"BAREVERBS_LINK": "x"}, options=["--link=ib"]).stdout == "ib\n"
    wrong = bareverbs.run(*show, env={"BAREVERBS_LINK": "x"}, check=False)
    assert wrong.returncode == 2 and "BAREVERBS_LINK" in wrong.stderr


@pytest.mark.parametrize("option, value, takes", [
    ("--link", "rocket", "ib or roce"),
    ("--cmd-timeout-ms", "soon", "a number from 1"),
])
def test_a_mistyped_option_is_not_blamed_on_its_variable(bareverbs, option, value, takes):
    process = bareverbs.run("true", options=[option, value], check=False)
    assert process.stderr.startswith(f'bareverbs: {option} is "{value}"; it takes {takes}')


def test_the_longest_timeout_is_the_drivers(bareverbs):
    day = 24 * 3600 * 1000
    bareverbs.cli("info", "--cmd-timeout-ms", day)
    assert bareverbs.run("true", options=["--cmd-timeout-ms", day + 1], check=False).returncode == 2


def test_a_mistake_is_told_once_under_trace(bareverbs):
    process = bareverbs.run("true", options=["--trace", "--stats", "/"], check=False)
    assert process.stderr.count("cannot write") == 1


def test_the_socket_has_a_variable_too(bareverbs, tmp_path):
    process = bareverbs.cli("serve", "--fabric", bareverbs.fabric, cwd=tmp_path, check=False,
                            env={"BAREVERBS_SOCKET": "."})
    assert process.returncode == 1 and ". exists and is not a socket" in process.stderr


def test_the_program_gets_its_own_arguments_untouched(bareverbs):
    words = ["--help", "", "a b", "$HOME", "--", "--link"]
    assert bareverbs.cli("run", "printf", "%s|", *words).stdout == "|".join(words) + "|"


def test_status_and_signals_are_the_programs(bareverbs, tmp_path):
    assert bareverbs.run("sh", "-c", "exit 42", check=False).returncode == 42
    assert bareverbs.run(tmp_path / "missing", check=False).returncode == 127
    assert bareverbs.run(tmp_path, check=False).returncode == 126
    program = bareverbs.start("sh", "-c", "echo ready $$; exec sleep 600").wait_until("ready")
    assert program.stdout.split() == ["ready", str(program.pid)]
    program.send_signal(signal.SIGTERM)
    assert program.wait(check=False).returncode == -signal.SIGTERM


@pytest.mark.parametrize("options, libraries", [
    ([], {"libbareverbs.so"}),
    (["--stock"], {"libbareverbs-vfio.so"}),
    (["--stock", "--device", "ff:00.0"], {"libbareverbs-vfio.so"}),
    (["--device", "FF:00.0"], {"libbareverbs.so", "libbareverbs-vfio.so"}),
])
def test_only_the_libraries_asked_for_are_preloaded(bareverbs, options, libraries):
    preload = bareverbs.run("printenv", "LD_PRELOAD", options=options).stdout
    assert set(re.findall(r"libbareverbs[\w-]*\.so", preload)) == libraries


def test_a_script_can_resolve_the_emulated_cards_links(bareverbs):
    card = "/sys/bus/pci/devices/0000:ff:00.0"
    paths = bareverbs.run("readlink", "-e", card, f"{card}/vendor", options=["--stock"]).stdout
    real = "/sys/devices/pci0000:ff/0000:ff:00.0"
    assert paths.split() == [real, f"{real}/vendor"]


def test_stock_is_refused_where_the_driver_would_answer_instead(bareverbs, build):
    inner = bareverbs.run(build / "cli/bareverbs", "run", "--stock", "echo", "ran", check=False)
    assert (inner.returncode, inner.stdout) == (2, "") and "LD_PRELOAD" in inner.stderr


@pytest.mark.parametrize("verb", [["run", "--", "echo", "ran"], ["info"], ["selftest"]])
def test_a_missing_card_never_becomes_the_model(bareverbs, verb):
    process = bareverbs.cli(verb[0], "--device", "FE:1F.7", *verb[1:], check=False)
    assert process.returncode == 1 and "ran\n" not in process.stdout
    assert "there is no PCI function 0000:fe:1f.7; run `bareverbs list`" in process.output


def test_files_are_named_from_where_the_command_was_typed(bareverbs, tmp_path):
    name = 'st"a ts.json'
    bareverbs.run("sh", "-c", "cd / && ibv_devinfo", options=["--stats", name], cwd=tmp_path)
    assert json.loads((tmp_path / name).read_text())["commands"] > 0


@pytest.mark.parametrize("typed, gid", [("127.0.0.2/8", "::ffff:127.0.0.2"), ("[::1]", "::1")])
def test_netdev_takes_an_address_as_other_tools_show_it(netns, typed, gid):
    devinfo = netns.run("ibv_devinfo", "-v", options=["--netdev", typed]).stdout
    assert re.search(rf"GID\[ *0\]:\s+{gid}, RoCE v2", devinfo)


def test_a_capture_that_cannot_be_added_to_stops_the_program_starting(bareverbs, tmp_path):
    capture = tmp_path / "run.pcap"
    bareverbs.run("true", options=["--pcap", capture])
    assert not capture.exists()
    for _ in range(2):
        bareverbs.run("ibv_devinfo", options=["--pcap", capture])
    before = capture.read_bytes()
    other = bareverbs.run("echo", "ran", options=["--link", "roce", "--pcap", capture], check=False)
    assert (other.returncode, other.stdout) == (2, "") and "of this link" in other.stderr
    assert capture.read_bytes() == before


def test_fault_help_lists_the_faults_and_the_manual_has_each(bareverbs, source):
    forms = re.findall(r"^  (\S+)", bareverbs.cli("run", "--fault", "help").stdout, re.M)
    manual = (source / "docs/faults.md").read_text()
    assert "cmd-latency-us=N" in forms
    assert [form for form in forms if f"`{form}`" not in manual] == []


def test_output_that_cannot_be_written_is_a_failure(bareverbs, build):
    process = bareverbs.call("sh", "-c", '"$0" list >/dev/full', build / "cli/bareverbs",
                             check=False)
    assert process.returncode == 1 and "No space left" in process.stderr


@pytest.mark.parametrize("link, name", [("ib", "InfiniBand"), ("roce", "RoCE")])
def test_the_demo_moves_what_it_says_between_two_cards(bareverbs, tmp_path, link, name):
    stats = tmp_path / "stats"
    report = bareverbs.cli("demo", "--link", link, "--stats", stats).stdout
    bring_up, transfer, teardown, _ = report.split("\n\n")
    size = int(re.search(r"(\d+) MiB in .* GB/s\n.*verified", transfer)[1]) << 20
    cards = [json.loads(line) for line in stats.read_text().splitlines()]
    assert name in transfer and bring_up.count("  ok ") >= 8 and teardown.count("  ok ") >= 2
    assert len(cards) == 2
    assert max(card["tx_bytes"] for card in cards) >= size <= max(c["rx_bytes"] for c in cards)


@pytest.mark.parametrize("fault, orderly", [("seed=1", False), ("no-fast-teardown", True)])
def test_the_demo_shows_only_the_teardown_that_happened(bareverbs, fault, orderly):
    report = bareverbs.cli("demo", "--fault", fault).stdout
    assert ("take back firmware's pages" in report) == orderly


def test_the_demo_fails_when_nothing_arrives(bareverbs):
    demo = bareverbs.cli("demo", "--fault", "loss=1", check=False)
    assert demo.returncode == 1 and "retry" in demo.stderr and "verified" not in demo.stdout


@pytest.mark.parametrize("fault", ["cmd-fail=INIT_HCA", "cmd-fail=CREATE_QP"])
def test_the_demo_says_once_why_it_failed(bareverbs, fault):
    demo = bareverbs.cli("demo", "--fault", fault, check=False)
    assert demo.returncode == 1 and demo.stderr.count("firmware refused") == 1


def test_the_demo_need_not_wait_a_minute_for_a_stuck_command(bareverbs):
    demo = bareverbs.cli("demo", "--fault", "cmd-stuck=1", "--cmd-timeout-ms", 50, check=False)
    assert demo.returncode == 1 and "within 50 ms" in demo.stderr


def test_the_demo_keeps_off_the_network_whatever_the_environment_says(netns):
    assert "over InfiniBand" in netns.cli("demo", env={"BAREVERBS_NETDEV": "lo"}).stdout


@pytest.mark.parametrize("link, name", [("ib", "InfiniBand"), ("roce", "Ethernet")])
def test_info_agrees_with_ibv_devinfo(bareverbs, link, name):
    info = json.loads(bareverbs.cli("info", "--link", link, "--json").stdout)
    devinfo = bareverbs.run("ibv_devinfo", "-v", options=["--link", link]).stdout
    shown = dict(re.findall(r"^\s*(\w+):\s+(\S+)", devinfo, re.M))
    assert info["firmware"]["version"] == shown["fw_ver"]
    assert info["port"]["link"] == shown["link_layer"] == name
    assert 1 << info["capabilities"]["general"]["log_max_qp"] == int(shown["max_qp"])
    assert (info["port"]["state"], info["health"]["state"]) == ("active", "good")
    assert re.search(r"product +ConnectX-6 Dx", bareverbs.cli("info", "--link", link).stdout)


def test_info_asks_by_management_packet_where_it_must(bareverbs):
    usual, fallback = (
        json.loads(bareverbs.cli("info", "--fabric", bareverbs.fabric, "--json", *fault).stdout)
        for fault in ([], ["--fault", "no-ib-virt"]))
    assert fallback["capabilities"]["general"]["ib_virt"] == 0
    assert fallback["port"].keys() == usual["port"].keys()
    assert fallback["port"]["state"] == "active" and fallback["port"]["lid"] > 0
    assert fallback["port"]["port_guid"] == fallback["port"]["node_guid"] != "0000:0000:0000:0000"


def test_info_shows_a_port_that_is_down(bareverbs):
    info = json.loads(bareverbs.cli("info", "--fault", "link-down", "--link-wait-ms", "0",
                                    "--json").stdout)
    assert info["port"]["state"] == "down"


@pytest.mark.parametrize("link", ["ib", "roce"])
def test_the_selftest_passes_every_trial(bareverbs, link):
    process = bareverbs.cli("selftest", "--link", link, "--json")
    report = json.loads(process.stdout)
    assert report["ok"] and {step["result"] for step in report["steps"]} == {"ok"}
    assert {"memory window", "on-demand paging"} < {step["name"] for step in report["steps"]}
    assert {"bring-up", "traffic", "teardown"} < {step["phase"] for step in report["steps"]}
    assert f"{len(report['steps'])} passed, 0 failed" in process.stderr


def test_the_selftest_takes_the_options_of_run(bareverbs, tmp_path):
    bareverbs.cli("selftest", "--fabric", bareverbs.fabric, "--stats", "stats", "--pcap", "pcap",
                  cwd=tmp_path)
    sent = json.loads((tmp_path / "stats").read_text())["tx_bytes"]
    assert (tmp_path / "pcap").stat().st_size > sent > 1 << 20
    for verb in ("info", "selftest"):
        assert set(options_of(bareverbs, "run")) - set(options_of(bareverbs, verb)) == {
            "--cards", "--direct", "--no-direct", "--stock", "--require-traffic", "--check",
            "--suppress", "--poison-sends"}


@pytest.mark.parametrize("kib", [64, 2048])
def test_the_selftest_passes_where_the_iommu_has_large_pages(bareverbs, kib):
    bareverbs.cli("selftest", "--fabric", bareverbs.fabric, "--fault", f"iommu-page-kib={kib}")


def test_a_failed_selftest_shows_command_status_and_syndrome(bareverbs):
    process = bareverbs.cli("selftest", "--fault", "cmd-fail=CREATE_QP", "--json", check=False)
    errors = [step["error"] for step in json.loads(process.stdout)["steps"] if "error" in step]
    assert process.returncode == 1
    assert re.search(r"CREATE_QP.*internal error.*syndrome 0x", errors[0]), errors


def failed_selftest(bareverbs, *options):
    """The steps that did not pass, by name."""
    process = bareverbs.cli("selftest", "--fabric", bareverbs.fabric, "--json", *options,
                            check=False)
    assert process.returncode == 1
    return {step["name"]: step for step in json.loads(process.stdout)["steps"]
            if step["result"] != "ok"}


def test_a_failed_bring_up_is_one_failure(bareverbs):
    steps = failed_selftest(bareverbs, "--fault", "cmd-fail=INIT_HCA")
    assert list(steps) == ["initialize the adapter"]


def test_the_selftest_tries_nothing_more_on_a_dead_card(bareverbs):
    first, *rest = failed_selftest(bareverbs, "--fault", "crash=CREATE_QP:3").values()
    assert first["name"] == "RDMA write" and "firmware has crashed" in first["error"]
    assert rest and {step["result"] for step in rest} == {"not tried"}


def test_the_selftest_notices_that_interrupts_do_not_arrive(bareverbs):
    steps = failed_selftest(bareverbs, "--fault", "lost-interrupts=1")
    assert list(steps) == ["completion interrupt"]
    assert "interrupts do not arrive" in steps["completion interrupt"]["error"]


def test_the_trace_decodes_each_kind_of_structure(bareverbs):
    trace = bareverbs.cli("selftest", "--trace").stderr
    for line in (r"command CREATE_QP .*log_sq_size=", r"reply ALLOC_PD OK pd=",
                 r"wqe RDMA_WRITE .*remote raddr=0x\w+ rkey=", r"wqe RECV .*byte_count=",
                 r"cqe RESP_SEND .*byte_cnt=0x40000", r"cqe REQ_ERR REMOTE_ACCESS_ERR",
                 r"event PAGE_FAULT", r"model: .*write of \d+ bytes"):
        assert re.search(line, trace), line


@pytest.mark.parametrize("words, expected", [
    ("se", {"selftest", "serve"}),
    ("run --li", {"--link", "--link-wait-ms"}),
    ("run --link r", {"roce"}),
    ("run --fault cmd-laten", {"cmd-latency-us"}),
    ("run --link = r", {"roce"}),
    ("run --link =", {"ib", "roce"}),
    ("unbind --d", {"--dry-run"}),
    ("run -- ibv_devi", {"ibv_devices", "ibv_devinfo"}),
])
def test_completion(bareverbs, build, source, words, expected):
    script = ('. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _bareverbs "$1"; '
              'echo "${COMPREPLY[@]}"')
    shell = bareverbs.call("bash", "-c", script, source / "packaging/completion.bash",
                           build / "cli/bareverbs", *words.split())
    assert set(shell.stdout.split()) == expected


def test_a_program_that_loads_the_libraries_itself_finds_the_model(bareverbs, source, tmp_path):
    program = tmp_path / "late_loader"
    bareverbs.call("cc", "-D_GNU_SOURCE", "-o", program,
                   source / "tests/interop/late_loader.c")
    assert bareverbs.run(program).stdout == "model0\n"
    assert "model0" not in bareverbs.call(program, check=False).stdout


def test_the_window_example_names_a_failed_completion(bareverbs, build):
    example = bareverbs.run(build / "examples/odp_window", options=["--fault", "loss=1"],
                            check=False)
    assert example.returncode == 1 and "cannot write: transport retry" in example.stderr
