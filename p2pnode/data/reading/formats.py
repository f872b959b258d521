"""Open a file in whichever format its first bytes show."""

import re
from pathlib import Path

from p2pnode.data.options import ReadOptions
from p2pnode.data.reading.delimited import open_delimited
from p2pnode.data.reading.parquet import PARQUET, open_parquet
from p2pnode.data.reading.source import Source, first_bytes
from p2pnode.data.reading.statistical import STAT_FORMATS, open_statistical
from p2pnode.data.reading.text import leading_bytes
from p2pnode.data.reading.workbook import WORKBOOKS, open_workbook
from p2pnode.errors import UserError

_SIGNATURE_BYTES = 512
_FROM_R = "In R, save the table with write.csv(x, 'table.csv', row.names = FALSE)"
# Formats that are not read: their first bytes, their name, and the next step.
_OTHERS = (
    (rb"RD[XAB][23]\n|[XB]\n\0{0,3}[\x02\x03]\0|A\n[23]\n\d{6}\n", "an R data file", _FROM_R),
    (rb"BZh\d1AY&SY|\xfd7zXZ\0|\x28\xb5\x2f\xfd", "compressed", f"Unpack it. Is it an R file? {_FROM_R}"),
    (rb"ARROW1\0|FEA1", "an Arrow or Feather file", "Save the table as Parquet"),
    (rb"\*\*COMPRESSED\*\*", "a SAS CPORT file", "In SAS, save the table as .sas7bdat or with XPORT"),
)


def open_source(path: str, options: ReadOptions, scratch: Path, whole_lines: bool = False) -> Source:
    """`scratch` is a private folder that lasts as long as the source is read."""
    start = first_bytes(path, _SIGNATURE_BYTES)
    if start.startswith(PARQUET):
        return open_parquet(path, options.decimal)
    if start.startswith(WORKBOOKS):
        return open_workbook(path, options, scratch)
    unpacked = leading_bytes(path, _SIGNATURE_BYTES)
    for kind in STAT_FORMATS:
        if re.match(kind.signature, unpacked, re.DOTALL):
            if unpacked != start:
                raise UserError(f"{path} is a file of {kind.name} in gzip. Unpack it.")
            return open_statistical(path, kind, options)
    for signature, name, step in _OTHERS:
        if re.match(signature, unpacked):
            raise UserError(f"{path} is {name}, which p2pnode does not read. {step}.")
    return open_delimited(path, options, scratch, whole_lines=whole_lines)
