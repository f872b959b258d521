"""Writing a file whole or not at all."""

import shutil
import tempfile
from pathlib import Path

from p2pnode.common.disk import flush
from p2pnode.errors import UserError

_DRAFT = ".writing-"


def check_replaceable(path: Path, what: str, start: bytes) -> None:
    """Output may replace earlier output, which begins with `start`, but never a table or a key."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(start)) in (b"", start):
                return
    if path.exists():
        raise UserError(f"{path} exists, and is not an earlier {what}. Name another file.")


def write_whole(path: Path, data: bytes) -> None:
    """Replace `path` atomically with a file that only its owner can read."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=_DRAFT) as folder:
        draft = Path(folder, path.name)
        draft.touch(mode=0o600)
        draft.write_bytes(data)
        flush(draft)
        draft.replace(path)


def remove_drafts(folder: Path) -> None:
    """Those that a crash left of `write_whole`. Nothing may be writing there."""
    for draft in folder.glob(f"{_DRAFT}*"):
        shutil.rmtree(draft, ignore_errors=True)


def read_text(path: Path, what: str, most: int) -> str:
    """Exactly as it is written, since its hash may be compared."""
    with path.open("rb") as file:
        data = file.read(most + 1)
    if len(data) > most:
        raise UserError(f"{path} is over the limit of {most:,} bytes for a {what}.")
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise UserError(f"{path} is no {what}, or it was not saved as UTF-8.") from None
