"""Which names a member may take, and when two spellings are one name.

Every node must judge alike whatever Unicode version its Python carries. So only characters of Unicode 3.2,
whose tables Python keeps frozen, and a fixed list of later ones are looked up. The rest stand for themselves.
"""

import re
import stringprep
from itertools import groupby
from unicodedata import ucd_3_2_0

MAX_NAME_LENGTH = 64
EVERYONE = "members"  # the word for all members in a trust list

_JOINERS = "\u200c\u200d"  # invisible, but part of Persian and Indic spelling
_UNPRINTABLE = {"Cc", "Cf", "Co", "Cs", "Zl", "Zp"}
# Blank letters, and the format characters that came after Unicode 3.2.
_INVISIBLE = re.compile(
    "[\u061c\u115f\u1160\u17b4\u17b5\u200b\u2060-\u206f\u2800\u3164\uffa0\ufff0-\uffff"
    "\U0001bca0-\U0001bca3\U000e0000-\U000e0fff]"
)
# Later letters that have case. All were assigned by Unicode 14 (Python 3.11), so their folding is fixed.
_LATER_CASED = re.compile(
    "[\u0180-\u024f\u0400-\u052f\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1e00-\u1eff\u2c00-\u2cf3"
    "\uab70-\uabbf\U000104b0-\U000104d3\U0001e900-\U0001e921]"
)


def _is_settled(character: str) -> bool:
    return ucd_3_2_0.category(character) != "Cn" or bool(_LATER_CASED.match(character))


def _fold(text: str) -> str:
    folded = ucd_3_2_0.normalize("NFKC", ucd_3_2_0.normalize("NFKC", text).casefold())
    return re.sub("[\t-\r\u1680]", " ", folded)


def name_key(name: str) -> bytes:
    """Equal for names that differ only by case, padding, width, composition or invisible marks."""
    visible = (character for character in name if not stringprep.in_table_b1(character))
    folded = "".join(
        _fold("".join(run)) if settled else "".join(run) for settled, run in groupby(visible, _is_settled)
    )
    return " ".join(word for word in folded.split(" ") if word).encode(errors="surrogatepass")


def name_fault(name: str) -> str | None:
    """Why nobody may take `name`, if so."""
    if _INVISIBLE.search(name) or any(
        ucd_3_2_0.category(character) in _UNPRINTABLE and character not in _JOINERS for character in name
    ):
        return "a name cannot hold control or invisible characters"
    key = name_key(name)
    if not key or len(name) > MAX_NAME_LENGTH:
        return f"a name has 1 to {MAX_NAME_LENGTH} characters"
    if b"," in key:
        return "a name cannot hold a comma, which separates the names in a list"
    if key.startswith(b"-"):
        return "a name cannot start with '-', which marks an option"
    if key == EVERYONE.encode():
        return f"'{EVERYONE}' stands for everyone in a trust list"
    return None
