import hashlib

import pytest

from p2pnode.chain.contracts.names import name_fault, name_key


@pytest.mark.parametrize(
    "name",
    ["Zürich", "北京医院", "مستشفى", "می\u200cخواهم", "अस्पताल", "St. Mary's 2", "𞤀𞤣𞤤𞤢𞤥", "🏥", "members 2"],
)
def test_names_in_any_script_work(name):
    assert name_fault(name) is None


@pytest.mark.parametrize(
    "name",
    [
        *[
            "",
            "  ",
            "\u200d",
            "x" * 65,
            "a,b",
            "a，b",
            "-a",
            "members",
            " Members ",
            "ｍembers",
            "mem\u200dbers",
        ],
        *["a\nb", "a\x1b[2J", "a\x9b", "a\u202eb", "a\u2066b", "a\u200bb", "\u3164", "a\U000e0041", "\udc80"],
    ],
)
def test_names_that_would_mislead_are_refused(name):
    assert name_fault(name)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Zürich", " ZU\u0308RICH "),
        ("Straße", "STRASSE"),
        ("straße", "STRAẞE"),
        ("st mary", "St\u00a0 Mary"),
        ("abc", "ａｂｃ"),
        ("abc", "a\u200dbc\ufe0f"),
        ("ΟΔΟΣ", "οδος"),
        ("თბილისი", "ᲗᲑᲘᲚᲘᲡᲘ"),
    ],
)
def test_look_alikes_are_one_name(one, other):
    assert name_key(one) == name_key(other)


def test_different_names_stay_apart():
    assert len({name_key(name) for name in ["zurich", "zürich", "zu rich", "zurich2"]}) == 4


def test_every_character_is_judged_as_on_other_pythons():
    """The keys are in the state, so this digest must hold on every Python and in every release."""
    points = [*range(0x20000), *range(0x2F800, 0x2FA20)]
    verdicts = hashlib.sha256()
    for start in range(0, len(points), 8):
        name = "a" + "".join(map(chr, points[start : start + 8])) + "\u0323"
        verdicts.update(name_key(name) + str(name_fault(name)).encode())
    assert verdicts.hexdigest()[:16] == "bf2e57deca221519"
