"""Pages as trees, in which a string is only ever text. A tree becomes HTML here, or nodes in the console."""

from collections.abc import Iterable, Iterator
from html import escape
from typing import NamedTuple, TypeAlias

from p2pnode.text import printable

_VOID = ("input", "meta")


class Element(NamedTuple):
    tag: str
    attributes: dict[str, str]
    children: list["Element | str"]


Content: TypeAlias = Element | str | Iterable["Content"] | None


def h(selector: str, /, *content: Content, **attributes: object) -> Element:
    """`h("td.figure", "1", data_x=2)`. An attribute that is None or False is left out, as is None content."""
    tag, *classes = selector.split(".")
    named = {"class": " ".join(classes) or None} | attributes
    return Element(
        tag,
        {
            name.strip("_").replace("_", "-"): "" if value is True else str(value)
            for name, value in named.items()
            if value is not None and value is not False
        },
        list(_flat(content)),
    )


def _flat(content: Content) -> Iterator[Element | str]:
    if isinstance(content, Element):
        yield content
    elif isinstance(content, str):
        yield printable(content, keep="\n")  # so that no name can turn the words around it backwards
    elif content is not None:
        for item in content:
            yield from _flat(item)


def html(node: Element | str) -> str:
    if isinstance(node, str):
        return escape(node, quote=False)
    attributes = "".join(f' {name}="{escape(value)}"' for name, value in node.attributes.items())
    rest = "" if node.tag in _VOID else f"{''.join(map(html, node.children))}</{node.tag}>"
    return f"<{node.tag}{attributes}>{rest}"
