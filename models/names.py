"""When two spellings are one name."""

import unicodedata


def fold_name(name: str) -> str:
    """The key under which column names compare: case, padding and Unicode form do not count."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
