"""Writing a file whole or not at all."""

import tempfile
from pathlib import Path

from p2pnode.common.disk import flush
from p2pnode.errors import UserError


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
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
        draft = Path(folder, path.name)
        draft.touch(mode=0o600)
        draft.write_bytes(data)
        flush(draft)
        draft.replace(path)
