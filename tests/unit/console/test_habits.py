"""The command's manners, with no cluster."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from kpssh.api.errors import KpsshError
from kpssh.cli import host, main
from kpssh.cli.common import output
from kpssh.cli.common.lazy import after_the_command
from kpssh.cli.host._enrol import outlets
from tests.support.commands import KPSSH


@pytest.fixture
def kpssh(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["kpssh", *map(str, words)])
        with pytest.raises(SystemExit) as end:
            main.main()
        return end.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("given", "passed"),
    [
        ("--context x -n y host add a", "host --context x -n y add a"),
        ("--kubeconfig=f -n=y status -w", "status --kubeconfig=f -ny -w"),
        ("-n y --help", "--help"),
        ("-n", ""),
    ],
)
def test_cluster_flags_may_come_before_the_command(given, passed):
    assert after_the_command(given.split()) == passed.split()


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("stauts", 2, "Did you mean 'status'?"),
        ("why service/x", 2, "write pod/NAME or host/NAME"),
        ("status", 1, "no such file (set KUBECONFIG"),
        ("-n Bad status", 1, "bad setting"),
        ("host add a b --device d --outlet 1-3", 1, "--outlet lists 3, and there are 2 hosts"),
        ("host add a --cpu 4 --memory 4GB", 1, "a: memory: '4GB' is not a quantity; write 4Gi"),
        ("host add me:hunter2@a", 1, "it holds a password"),
        ("host add a --copy-key --dry-run", 1, "--copy-key changes the hosts"),
        ("host import absent.csv", 1, "absent.csv: No such file"),
        ("device add d --driver smnp --address a", 1, "there is no driver 'smnp'"),
        ("device add d --driver snmp --address a --from-file community=hunter2", 1, "cannot read the file"),
        ("device add d --driver shelly --address http://me:hunter2@a", 1, "must hold no login"),
        ("--context x device add d --driver smnp --address a", 1, "there is no driver 'smnp'"),
        ("-n x device add d --driver smnp --address a", 1, "there is no driver 'smnp'"),
        ("host add a --policy OnDemand --dry-run --no-probe", 1, "give both --device and --outlet"),
        ("host wake a --timeout soon", 1, "--timeout: "),
        ("plan -o text", 1, "no such file (set KUBECONFIG"),
        ("-n far host add pi@a --dry-run --no-probe -o yaml", 0, "namespace: far"),
    ],
)
def test_a_mistake_gets_a_message_and_an_exit_code(kpssh, words, status, message):
    code, said = kpssh(*words.split())
    assert code == status and message in said and "hunter2" not in said


@pytest.mark.parametrize(
    "words", ["status", "doctor", "init", "why pod/a", "dashboard", "host rm a", "host wake a"]
)
def test_a_dead_api_server_is_reported_and_not_waited_for(kpssh, tmp_path, words):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{closed.getsockname()[1]}"
        config = {
            "clusters": [{"name": "c", "cluster": {"server": server}}],
            "contexts": [{"name": "dead", "context": {"cluster": "c", "user": "u"}}],
            "users": [{"name": "u", "user": {"token": "t"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        code, said = kpssh("--kubeconfig", tmp_path / "config", "--context", "dead", *words.split())
    assert code == 1 and said.startswith(f"error: no answer from the API server at {server}")
    assert "SSLContext" not in said


def test_run_ends_on_a_kubeconfig_that_no_restart_would_mend(tmp_path):
    argv = [*KPSSH, "run", "--kubeconfig", tmp_path / "absent"]
    result = subprocess.run(argv, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and result.stderr.startswith("error: cannot use kubeconfig")


def test_a_command_reads_only_its_own_variables_and_names_a_bad_one(kpssh, monkeypatch):
    for name, value in {"LOG_LEVEL": "trace", "SEGMENT": "A B", "METRICS_PORT": "tcp://a"}.items():
        monkeypatch.setenv(name, value)
    assert kpssh("host", "add", "a", "--dry-run", "--no-probe")[0] == 0
    code, said = kpssh("probe", "--segment", "C D")
    assert code == 1 and "(from LOG_LEVEL, METRICS_PORT in the environment)" in said


@pytest.mark.parametrize("words", ["host wake a", "host warm a", "drain -y"])
def test_ctrl_c_says_what_is_left_and_exits_with_130(kpssh, monkeypatch, words):
    def interrupted(work):
        work.close()
        raise KeyboardInterrupt

    monkeypatch.setattr(asyncio, "run", interrupted)
    code, said = kpssh(*words.split())
    assert code == 130 and said.startswith("interrupted; ")


def test_errors_of_a_task_group_are_printed_once_each(kpssh, monkeypatch):
    def fail(*_, **__):
        raise ExceptionGroup(
            "", [KpsshError("one"), ExceptionGroup("", [KpsshError("one"), KpsshError("\x1b[2J")])]
        )

    monkeypatch.setattr(main, "app", fail)
    assert kpssh("status") == (1, "error: one\nerror: \\x1b[2J\n")


def test_a_closed_pipe_ends_it_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run([*KPSSH, "shim"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, b"")


def commands(group):
    return [name for section in group.SECTIONS.values() for name in section]


@pytest.mark.parametrize(
    ("words", "group", "first"),
    [
        ([], main, ["assess", "host", "run", "status", "why", "savings", "doctor"]),
        (["host"], host, ["adopt", "release", "add", "import", "rm"]),
    ],
)
def test_help_lists_each_command_once_under_a_heading(kpssh, words, group, first):
    code, said = kpssh(*words, "--help")
    sections = re.findall(r"(?m)^(\w.*):\n((?:  .*\n)+)", said.partition("Options:")[2])
    listed = {heading: re.findall(r"(?m)^  (\w+)", body) for heading, body in sections}
    assert code == 0 and list(listed) == list(group.SECTIONS)
    assert next(iter(listed.values())) == first
    modules = {each.stem for each in Path(group.__file__).parent.iterdir() if each.name[0] != "_"}
    assert sorted(name for names in listed.values() for name in names) == sorted(modules - {"common", "main"})


def test_help_and_completion_import_nothing_heavy():
    script = """if True:
        import atexit, importlib, sys
        from kpssh.cli import host, main
        for package in (main, host):
            for section in package.SECTIONS.values():
                for name in section:
                    importlib.import_module(f"{package.__package__}.{name}")
        heavy = {"aiohttp", "asyncssh", "kubernetes", "kpssh.api.base", "rich"}
        atexit.register(lambda: print(*heavy & set(sys.modules)))
        main.main()"""
    asking = {"_KPSSH_COMPLETE": "complete_bash", "COMP_WORDS": "kpssh -n x host im", "COMP_CWORD": "4"}
    result = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | asking, capture_output=True, text=True
    )
    assert result.stdout.split() == ["import"]


def test_colour_needs_a_terminal_and_no_no_color(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert output.paint("a", "red") == "a"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert output.paint("a", "red").startswith("\x1b[31m")
    monkeypatch.setenv("NO_COLOR", "1")
    assert output.paint("a", "red") == "a"


def test_only_numbers_make_a_range_of_outlets():
    assert outlets("1-3, 7,02-00-00-00-00-01") == ["1", "2", "3", "7", "02-00-00-00-00-01"]


def test_the_manual_lists_every_command():
    page = (Path(__file__).parents[3] / "docs/reference/cli.md").read_text()
    listed = set(re.findall(r"`(?:kpssh )?([a-z]+(?: [a-z]+)?)", page))
    assert {*commands(main)} - {each.split()[0] for each in listed} == set()
    assert {f"host {name}" for name in commands(host)} - listed == set()
