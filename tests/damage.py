"""The ways in which a file gets damaged."""

KINDS = ("delete", "empty", "truncate", "flip", "zero", "noise", "append")


def damage(path, kind, draw):
    """It aims at bytes that are in use, since most of a small database is padding."""
    data = bytearray(path.read_bytes())
    at = draw.choice([place for place, byte in enumerate(data) if byte] or [0])
    size = len(data[at : at + 1024])
    match kind:
        case "delete":
            return path.unlink()
        case "empty":
            data.clear()
        case "truncate":
            del data[at:]
        case "flip" if data:
            data[at] ^= 1 << draw.randrange(8)
        case "zero":
            data[at : at + size] = bytes(size)
        case "noise":
            data[at : at + size] = draw.randbytes(size)
        case _:
            data += draw.randbytes(100)
    path.write_bytes(data)


def replace_bytes(path, old, new):
    """Damage that leaves the file's structure sound."""
    data = path.read_bytes()
    assert old in data and len(old) == len(new)
    path.write_bytes(data.replace(old, new))
