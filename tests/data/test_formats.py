"""A file as people save it reads as the clean one does, or is refused with its cause and line."""

import datetime
import gzip
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest

from p2pnode.data import limits
from p2pnode.data.options import ReadOptions
from p2pnode.data.reading.reader import read_batches
from p2pnode.errors import UserError
from tests.data.tables import HEADER, listing, people, text

ROWS = people(40)
CLEAN = text(ROWS)
LINES = CLEAN.splitlines()


def styled(style, **dialect):
    return text(
        [[style(cell) if isinstance(cell, float) else cell for cell in row] for row in ROWS], **dialect
    )


def with_line(number, line):
    return "\n".join([*LINES[: number - 1], line, *LINES[number - 1 :]]) + "\n"


SAME = {
    "tabs": text(ROWS, delimiter="\t"),
    "bars": text(ROWS, delimiter="|"),
    "quoted": text(ROWS, quoting=1),
    "space after comma": text(ROWS, quoting=2).replace(",", ", "),
    "spaces round quotes": text(ROWS, quoting=1).replace(",", " ,  "),
    "blank last line": text(ROWS, quoting=1).replace(",", " ,") + "\n",
    "blank quoted row": with_line(5, '"",""," ","",""'),
    "R's row numbers": LINES[0] + "\n" + "".join(f'"{i + 1}",{line}\n' for i, line in enumerate(LINES[1:])),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 7),
    "no last line end": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no bom": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "utf-32 with no bom": CLEAN.encode("utf-32-be"),
    "cp1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode("cp1252")),
    "title": "Survey, spring 2024\n\n" + CLEAN,
    "padded title": "Survey,,,,\n,,,,\n" + CLEAN,
    "comments": "# from: the registry, ward 3\n# by: export\n" + CLEAN,
    "excel's hint": "sep=;\n" + text(ROWS, delimiter=";"),
    "blank rows": with_line(5, "\n   \n,,,,\n,,,,,,,") + "\n\n,,,,",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": LINES[0] + "\n" + ",\n".join(LINES[1:]) + ",\n",
    "padded header": text(ROWS, [f" {name} " for name in HEADER]),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 3),
    "decimal comma": styled(lambda x: str(x).replace(".", ","), delimiter=";"),
    "quoted decimal comma": styled(lambda x: str(x).replace(".", ",")),
    "thousands": styled(lambda x: f"{x:,.2f}"),
    "thousands with points": styled(lambda x: f"{x:_.2f}".replace(".", ",").replace("_", "."), delimiter=";"),
    "thousands with spaces": styled(lambda x: f"{x:_.2f}".replace("_", "\u202f")),
    "brackets": styled(lambda x: f"({-x})" if x < 0 else x),
    "minus sign": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("form", SAME)
def test_the_same_rows_however_they_are_saved(site, form):
    assert list(site.share(SAME[form]).columns) == HEADER
    assert site.rows() == ROWS


REFUSED = {
    "short row": (with_line(9, "1,2"), "5 columns, but line 9 has 2"),
    "long row": (with_line(30, "1,2,Bern,3,no,4"), "line 30 has 6"),
    "shifted row": (with_line(4, "1,2,Bern, BE,3,"), "line 4 has 6"),
    "open quote": (with_line(7, '1,2,Bern,3,"no'), "quotes in line 7"),
    "stray word": (with_line(12, "old,2,Bern,3,no"), "Line 12, column age: 'old' is not a number"),
    "stray word below a two-line cell": (
        with_line(3, '1,2,"B\nern",3,no\n\n2020_01,2,Bern,3,no'),
        "Line 6, column age",
    ),
    "infinity": (with_line(8, "1,-inf,Bern,3,no"), "Line 8, column income: '-inf' is infinite"),
    "overflow": (with_line(8, "1,1e999,Bern,3,no"), "is infinite"),
    "units": (with_line(2, "years,CHF,,%,"), "Line 2, column age"),
    "totals": (
        CLEAN + f"{sum(r[0] for r in ROWS)},{sum(r[1] for r in ROWS):.2f},Total,,\n",
        "line 42, holds the totals",
    ),
    "no header": (text(ROWS, None), "--columns"),
    "no header above names": ("Al,a,k,30\nBo,b,l,20\nCy,c,m,40\n", "--columns"),
    "empty": ("", "empty"),
    "header alone": (LINES[0], "empty"),
    "two names": (CLEAN.replace("income", "AGE"), "Columns 1 and 2 are both called"),
    "1,234": ("a;b\n1,234;1\n2,500;2\n", "Line 2, column a: 1,234 could be 1234 or 1.234"),
    "1.234 among semicolons": ("a;b\n1.234;1\n2.500;2\n", "--decimal"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-20], "Cannot read"),
    "cut parquet": (b"PAR1" + bytes(50), "Cannot read"),
    "not a workbook": (b"PK\x03\x04" + bytes(50), "Cannot read"),
    "too wide": (text([range(5000)] * 2, [f"c{i}" for i in range(5000)]), "limit is 4,096"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_refusal_names_its_cause_and_keeps_the_earlier_share(site, form):
    earlier = site.share(CLEAN)
    content, message = REFUSED[form]
    with pytest.raises(UserError, match=message):
        site.share(content)
    assert site.catalog.summary("t") == earlier
    assert not any((site.folder / "catalog" / "unfinished").iterdir())


def test_options_settle_what_is_ambiguous(site):
    site.share("a;b\n1,234;1\n2,500;2\n", "comma", decimal=",")
    assert site.rows("comma") == [[1.234, 1], [2.5, 2]]
    site.share("a;b\n1,234;1\n2,500;2\n", "point", decimal=".")
    assert site.rows("point") == [[1234, 1], [2500, 2]]
    assert list(site.share("2019,2020\n1,2\n", "years", header=True).columns) == ["2019", "2020"]
    site.share("a,b,c,d,e\n" + text(ROWS, None), "named", skip_rows=1, columns=tuple(HEADER))
    assert site.rows("named") == ROWS
    site.share("город n\nТверь 1\n".encode("cp1251"), "ru", encoding="cp1251", separator="space")
    assert site.rows("ru") == [["Тверь", 1]]
    with pytest.raises(UserError, match="Line 2 is not utf-8"):
        site.share("a,b\né,1\n".encode("cp1252"), encoding="utf-8")


@pytest.mark.parametrize("last", ["", "x"])
def test_one_cell_more_than_the_header_may_be_a_row_name(site, last):
    content = "age\tbmi\tnote\n" + "".join(f"{3 * i}\t{50 + i % 9}\t22.5\t{last}\n" for i in range(30))
    with pytest.raises(UserError, match=r"--row-names.*write\.table"):
        site.share(content)
    site.share(content, row_names=True)
    assert site.rows()[1] == [51, 22.5, last or None]
    if not last:
        site.share(content, row_names=False)
        assert site.rows()[1] == [3, 51, 22.5]


@pytest.mark.parametrize("end", ["", "\n", "\r\n\r\n", ",\n"])
def test_blank_rows_change_no_cell(site, end):
    site.share('a,b\r\n1,  "x, y"\r\n2,"two\n\nlines"\r\n3,5\'10"\r\n4,"""" \r\n5,"\r\n,"\r\n' + end)
    assert site.rows() == [[1, "x, y"], [2, "two\n\nlines"], [3, "5'10\""], [4, '"'], [5, ","]]


@pytest.mark.parametrize("word", ["Ö", "≥5", "µg"])
def test_short_utf8_is_not_taken_for_another_encoding(site, word):
    site.share(f"a|b|c\n112|{word}|0.51\n674|{word}|0.09\n776|{word}|0.92\n")
    assert site.rows()[0] == [112, word, 0.51]


def test_a_file_name_is_no_pattern(site):
    site.write(text(people(5)), "a1.csv")
    site.share(CLEAN, file="a[1]*'.csv")
    assert site.rows() == ROWS


def test_missing_values(site):
    summary = site.share("a,b,c\n1,None,\n?,NA,\n NA , ,\n4,x,\nnan,Na,\n")
    assert summary.columns == {"a": "numeric", "b": "category", "c": "empty"}
    assert site.rows() == [[1, "None", None], [None] * 3, [None] * 3, [4, "x", None], [None, "Na", None]]


def test_every_chunk_counts_and_not_a_sample(site, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_CHARACTERS", 300)
    rows = [[i % 7, "" if i < 60 else "la\nte", f"0{i % 3}" if i < 50 else f"V{i % 12}"] for i in range(120)]
    site.share(text(rows, ["a", "b", "code"]))
    assert site.rows() == [[a, b or None, code] for a, b, code in rows]
    with pytest.raises(UserError, match="Line 42, column age: 'old'"):
        site.share(CLEAN + "old,1,Bern,1,no\n")


def test_a_column_of_ids_is_read_no_further_than_needed(site, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_CHARACTERS", 120_000)
    content = "who,x\n" + "".join(f"P{i},{i % 7}\n" for i in range(30_000))
    assert list(site.share(content).left_out) == ["who"]
    assert site.rows() == [[i % 7] for i in range(30_000)]
    with pytest.raises(UserError, match="over 10,000 different values"):
        site.share(content, keep=("who",))


def test_an_accent_far_into_the_file(site):
    site.share(("a,b\n" + "1.5,plain\n" * 9000 + "2,é\n").encode("cp1252"))
    assert site.rows()[-1] == [2, "é"]


def test_parquet(site, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_CELLS", 150)
    path = site.folder / "t.parquet"
    columns = "* REPLACE (income::DECIMAL(9, 2) AS income, age::VARCHAR AS age), current_date AS seen"
    duckdb.sql(f"SELECT {columns} FROM read_csv('{site.write(CLEAN)}', types = {{sick: 'TEXT'}})").to_parquet(
        str(path)
    )
    assert "dates" in site.share(path.read_bytes(), file="[t].parquet").left_out["seen"]
    assert site.rows() == ROWS


def test_workbooks(site):
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet("Data")
    for row in [["Survey"], [], [*HEADER, "seen"], *([*row, datetime.date(2024, 1, 2)] for row in ROWS)]:
        sheet.append([None, *row])

    def saved():
        book.save(site.folder / "t.xlsx")
        return (site.folder / "t.xlsx").read_bytes()

    assert list(site.share(saved()).left_out) == ["seen"]
    assert site.rows() == ROWS
    book.copy_worksheet(sheet)["B9"] = "old"
    with pytest.raises(UserError, match="--sheet"):
        site.share(saved())
    with pytest.raises(UserError, match="Row 9, column age"):
        site.share(saved(), sheet="data copy")


def workbook(site, rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(site.folder / "t.xlsx")
    return (site.folder / "t.xlsx").read_bytes()


def test_merged_cells_and_durations_in_a_workbook(site):
    stay = datetime.timedelta(hours=36)
    rows = [
        ["Survey"],
        ["ward", "left", "right", "stay"],
        ["a", 1, 2, stay],
        [None, 3, None, stay],
        ["b", 4, 5],
    ]
    site.share(workbook(site, rows, ["A1:D1", "A3:A4", "B4:C4"]))
    assert site.rows() == [["a", 1, 2, 1.5], ["a", 3, 3, 1.5], ["b", 4, 5, None]]


@pytest.mark.parametrize(
    "notes",
    [
        [["Site", "Bern", "checked"], ["Exported", 2024, "by AB"]],
        [["Site", "Bern", "Ward", "3b", "checked"]],
        [["Rows", 40, "Columns", 5, 2024]],
    ],
)
def test_notes_above_a_table_point_to_skip_rows(site, notes):
    content = workbook(site, [*notes, HEADER, *ROWS])
    with pytest.raises(UserError, match="--skip-rows"):
        site.share(content)
    site.share(content, skip_rows=len(notes))
    assert site.rows() == ROWS


def test_a_stray_cell_far_from_the_table_is_named(site):
    book = openpyxl.load_workbook(io.BytesIO(workbook(site, [HEADER, *ROWS])))
    book.active["AZ1048576"].number_format = "0.0"
    book.save(site.folder / "formatted.xlsx")
    assert site.share((site.folder / "formatted.xlsx").read_bytes()).rows == len(ROWS)
    book.active["AZ1048576"] = "x"
    book.save(site.folder / "stray.xlsx")
    with pytest.raises(UserError, match="cell AZ1048576"):
        site.share((site.folder / "stray.xlsx").read_bytes())


def test_a_workbook_tells_its_numbers_from_text_that_looks_like_them(site):
    path = site.folder / "t.xlsx"
    pd.DataFrame({"number": [1.234, 2.5], "text": ["12.000", "1.234,5"]}).to_excel(path, index=False)
    site.share(path.read_bytes())
    assert site.rows() == [[1.234, 12000], [2.5, 1234.5]]


def test_csv_spectrum(data):
    files = sorted((data / "csv-spectrum").glob("*.csv"))
    assert len(files) == 11
    for file in files:
        expected = json.loads(file.with_suffix(".json").read_text("utf-8"))
        batches = read_batches(str(file), ReadOptions(), dict.fromkeys(expected[0], "category"))
        assert listing(batches) == [[cell or None for cell in row.values()] for row in expected], file.name


@pytest.mark.parametrize(
    ("file", "left_out"),
    [
        ("cnsim/CNSIM1.csv", ["column 1"]),
        ("lung/cancer.csv", ["rownames"]),
        ("telco/Telco-Customer-Churn.csv", ["customerID"]),
        ("nist/Pontius.csv", []),
        ("nist/Filip.csv", []),
        ("penguins/penguins.csv", []),
        ("wine/winequality-red.csv", []),
    ],
)
def test_published_files_read_as_pandas_reads_them(site, data, file, left_out):
    assert list(site.catalog.share("t", str(data / file), ReadOptions()).left_out) == left_out
    separator = ";" if "wine" in file else ","
    frame = pd.read_csv(data / file, sep=separator, na_values=[" "])
    frame = frame.iloc[:, len(left_out) :].astype(object)
    assert site.rows() == frame.where(frame.notna(), None).values.tolist()


def test_rows_to_predict(site):
    path = site.write("Sick,extra,AGE,zone\nyes,x,40,01\n\nNA,NA,NA,NA\nno,3,0,2\n")
    kinds = {"age": "numeric", "area": "category"}
    options = ReadOptions(rename=("zone=area",), na=("age=0",))
    assert listing(read_batches(path, options, kinds)) == [[40, "01"], [None, None], [None, "2"]]
    with pytest.raises(UserError, match=r"no column ages.*Did you mean 'AGE'"):
        next(read_batches(path, options, {"ages": "numeric"}))
    with pytest.raises(UserError, match="Line 2, column extra: 'x' is not a number"):
        next(read_batches(path, options, {"extra": "numeric"}))


@pytest.mark.parametrize(("other", "rename"), [("AGE", ()), ("column 1", ()), ("years", ("age=years",))])
def test_one_column_does_not_stand_for_two(site, other, rename):
    """As when `predict --id` names one of the model's columns in another way."""
    kinds = {"age": "numeric", other: "category"}
    with pytest.raises(UserError, match=f"both age and {other}"):
        next(read_batches(site.write(CLEAN), ReadOptions(rename=rename), kinds))


def test_predictions_are_utf8_in_any_locale(site):
    model = Path(__file__).parents[1] / "models" / "fixtures" / "logistic-v2.json"
    rows = site.write("name,income,region\nZoë,40,EU\n")
    command = [sys.executable, "-m", "p2pnode", "predict", model, rows, "--id", "name"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert printed.decode().splitlines()[1].startswith("Zoë,")


@pytest.mark.parametrize("name", ["table.csv", "table.csv.gz", "table.parquet"])
def test_reading_tells_how_far_it_has_come(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "CHUNK_CHARACTERS", 200_000)
    monkeypatch.setattr(limits, "CHUNK_CELLS", 100_000)
    frame, told = pd.DataFrame({"x": np.random.default_rng(0).normal(size=50_000)}), []
    (frame.to_parquet if name.endswith("parquet") else frame.to_csv)(tmp_path / name, index=False)
    list(read_batches(str(tmp_path / name), ReadOptions(), {"x": "numeric"}, progress=told.append))
    assert told == sorted(told) and 0.1 < told[0] < 0.4 and told[-1] == 1
