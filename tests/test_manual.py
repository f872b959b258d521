"""The manual names what the product has, and its links lead somewhere."""

import re
from pathlib import Path

import click
import pytest

from p2pnode.cli.main import cli
from p2pnode.config import Config

COMMANDS = [cli.get_command(click.Context(cli), name) for name in cli.list_commands(click.Context(cli))]
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_files_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / (target or page.name)
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), anchor
    for source in re.findall(r"`((?:mpc|chain|models|p2pnode|tests|bin|benchmarks)/[\w/.-]*)`", text):
        assert (ROOT / source).exists(), source


def test_every_page_command_option_and_setting_is_listed():
    readme, commands, config = (
        (ROOT / name).read_text() for name in ("README.md", "docs/commands.md", "docs/config.md")
    )
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [command.name for command in COMMANDS if f"`{command.name}" not in commands] == []
    manual = "".join(page.read_text() for page in PAGES)
    options = {
        name
        for command in COMMANDS
        for param in command.params
        for name in param.opts[:1]
        if name[:2] == "--"
    }
    assert [option for option in sorted(options) if option not in manual] == []
    assert [key for key in Config.__struct_fields__ if f"`{key}`" not in config] == []
