"""Messages name the command line's options. In the console they name the form's fields."""

import re

from p2pnode.jobs.options import PartnerOptions
from p2pnode.models.options import OPTIONS, declared

_FIELDS = {
    option.typed(name): f"“{option.title}”" for name, option in (OPTIONS | declared(PartnerOptions)).items()
} | {
    "--model": "“Model”",
    "--with": "“Sites to ask”",
    "--local": "“This site alone”",
    "--inference": "the aim “Inference”",
    "--no-holdout": "the aim “Train on every row”",
}
# What is in backticks is a command for a terminal, and stays as it is.
_OPTION = re.compile(r"`[^`]*`|--param (?=[a-zA-Z])|(?<![\w-])--[a-z]+(-[a-z]+)*")


def in_form_words(message: str) -> str:
    if message.rstrip().endswith("^"):  # a caret points into the line above it
        head, _, rest = message.partition("\n")
        return f"{in_form_words(head)}\n{rest}" if "\n" in rest else message
    return _OPTION.sub(
        lambda found: "the parameter " if found[0] == "--param " else _FIELDS.get(found[0], found[0]), message
    )
