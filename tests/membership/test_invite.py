import textwrap

import pytest

from p2pnode.errors import UserError
from p2pnode.ledger.invite import EntryPoint, Invite, Landmark, Ticket, format_invite, parse_invite
from p2pnode.ledger.joining import check_name
from tests.membership.council import node

INVITE = Invite(
    bytes(32),
    Landmark(7, bytes(32)),
    (EntryPoint(node("a"), ("127.0.0.1:7420",)),),
    Ticket(node("a"), bytes(16)),
)
WORD = format_invite(INVITE)


@pytest.mark.parametrize(
    "text", [WORD, f" {WORD}\r\n", WORD.upper(), textwrap.fill(WORD, 72), f'"{WORD}"', f"{WORD}."]
)
def test_an_invite_survives_being_passed_on(text):
    assert parse_invite(text) == INVITE


def test_a_slip_anywhere_is_caught():
    for place in range(4, len(WORD) - 1):
        head, tail = WORD[:place], WORD[place + 1 :]
        for slip in (head, head + tail, head + "ab"[WORD[place] == "a"] + tail, head + "é" + tail):
            with pytest.raises(UserError, match="mistyped or cut short"):
                parse_invite(slip)


@pytest.mark.parametrize(
    ("text", "message"), [("", "not an invite"), ("p2p", "not an invite"), ("p2p2abc", "newer p2pnode")]
)
def test_other_words_are_told_apart(text, message):
    with pytest.raises(UserError, match=message):
        parse_invite(text)


def test_a_name_is_tidied_or_refused():
    assert check_name("  Zu\u0308rich   Nord ") == "Zürich Nord"
    with pytest.raises(UserError, match=r"'a\\x1bb' cannot be a node's name.*--name"):
        check_name("a\x1bb")
