"""A page of the console, and the pieces that only its pages have."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from p2pnode.report.markup import Content, Element, h
from p2pnode.text import printable

CALM_SECONDS = 1.5
LIVE_SECONDS = 0.1

Tone = Literal["good", "busy", "attention", "bad", "plain"]


@dataclass(frozen=True)
class Page:
    main: Element
    refresh: float | None  # seconds until the browser should ask again

    @classmethod
    def of(
        cls, title: str, *content: Content, beside: Content = None, refresh: float | None = CALM_SECONDS
    ) -> "Page":
        return cls(h("div", h("header", h("h1", title, tabindex=-1), h("div.row", beside)), content), refresh)


def link(path: str, *text: Content, style: str = "") -> Element:
    return h(f"a{style}", text, href=f"#/{path}")


def badge(text: str, tone: Tone = "plain") -> Element:
    return h(f"span.badge.{tone}", text)


def button(action: str, text: str, *, style: str = "", confirm: str | None = None, **fields: str) -> Element:
    """A form of its own, which sends `fields` to the action."""
    hidden = [h("input", type="hidden", name=name, value=value) for name, value in fields.items()]
    return h(
        "form",
        hidden,
        h(f"button{style}", text),
        data_action=action,
        data_confirm=confirm and printable(confirm),
    )


def moment(when: float | str | None) -> Element:
    """Unix seconds or ISO text. The browser shows it in its own time zone."""
    if isinstance(when, int | float):
        when = f"{datetime.fromtimestamp(when, UTC):%Y-%m-%dT%H:%M:%SZ}"
    return h("time", datetime=when)


def empty(*text: Content) -> Element:
    return h("p.empty", text)
