"""What a person sees at a terminal: the list of commands, and bars of progress."""

import os
import pty
import re
import subprocess
import sys
import time
from contextlib import suppress
from importlib import import_module
from pkgutil import iter_modules

from click.testing import CliRunner

import p2pnode.cli
from p2pnode.cli.main import cli
from p2pnode.cli.progress import ProgressBar
from p2pnode.models.results.blocks import Bullets, Section
from p2pnode.models.results.performance import Performance, ScoreCurves
from p2pnode.report.terminal import sections_text


def test_help_lists_every_command_once_under_those_who_use_it():
    modules = (import_module(f"p2pnode.cli.{each.name}") for each in iter_modules(p2pnode.cli.__path__))
    names = [command.name for module in modules for command in getattr(module, "commands", ())]
    text = CliRunner().invoke(cli, ["--help"]).output
    assert sorted(re.findall(r"^  ([a-z]+) {2,}[A-Z]", text, re.MULTILINE)) == sorted(names)
    assert re.search(r"For analysts:.*  train .*For operators:.*  backup ", text, re.DOTALL)


def test_a_title_in_a_wide_script_is_underlined_to_its_end():
    assert sections_text([Section("患者 table", [Bullets(["x"])])]).splitlines()[1] == "-" * 10


def test_a_share_of_nothing_is_shown_as_zero():
    metrics = {"r2": -9.7e-17, "rmse": 2e-16}
    found = Performance(metrics=metrics, metrics_on="all", curves=ScoreCurves(), history=[])
    text = sections_text(list(found.sections()))
    assert "e-17" not in text and "-0" not in text and "2e-16" in text


def test_a_bar_shows_its_share_and_its_text_as_text():
    script = (
        "from p2pnode.cli.progress import ProgressBar\n"
        "with ProgressBar() as bar:\n"
        "    bar.update('[red]ward\\x1b[2J', 0.4)\n"
        "    input()"
    )
    screen, terminal = pty.openpty()
    environment, seen = os.environ | {"TERM": "xterm", "COLUMNS": "90"}, b""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stderr=terminal, env=environment
    ) as child:
        os.close(terminal)
        while b"2J" not in seen:
            seen += os.read(screen, 4096)
        child.stdin.write(b"\n")
        child.stdin.close()
        with suppress(OSError):
            while os.read(screen, 4096):
                pass
    os.close(screen)
    assert child.returncode == 0 and b"40%" in seen and b"[red]ward\\x1b[2J" in seen


def test_a_log_gets_no_bar(capfd, monkeypatch):
    monkeypatch.setattr("p2pnode.cli.progress.PATIENCE_SECONDS", 0)
    with ProgressBar("Reading") as bar:
        bar.update("Reading", 0.5)
        time.sleep(0.3)
    assert capfd.readouterr() == ("", "")
