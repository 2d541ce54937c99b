"""Text files as people save them hold the clean file's table."""

import contextlib
import csv
import gzip
import io
import re
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from sensorleak_dagster import LeakageInputError, Policy, audit
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.inputs import sheets
from tests.inputs.support import read_path

POLICY = Policy(time="taken_at", entity="sensor")
CLEAN = """\
taken_at,sensor,level,count,split
2026-01-13 08:00,007,1.5,10,train
2026-01-14 08:00,NA,-2.25,1200,train
2026-01-15 08:00,Küche,1013.125,,train
2026-01-14 09:00,007,0.5,7,test
2026-01-16 08:00,NA,4.0,8,test
"""
TABLE = pl.DataFrame(
    {
        "taken_at": [line[:16] for line in CLEAN.splitlines()[1:]],
        "sensor": ["007", "NA", "Küche", "007", "NA"],
        "level": [1.5, -2.25, 1013.125, 0.5, 4.0],
        "count": [10, 1200, None, 7, 8],
        "split": ["train"] * 3 + ["test"] * 2,
    }
)
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "points between thousands": EUROPEAN.replace("1200", "1.200").replace("1013", "1.013"),
    "commas between thousands": CLEAN.replace("1200", '"1,200"').replace("1013.125", '"1,013.125"'),
    "spaces between thousands": EUROPEAN.replace("1013", "1\u202f013"),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "separate accents": CLEAN.replace("ü", "u\u0308"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "title": f"Plant 3, hall B\n\n{CLEAN}",
    "details that use a column's name": f'sensor,all\n"Two\nlines"\n,,,,\n{CLEAN}',
    "sep line": f"sep=;\n{EUROPEAN}",
    "empty rows": CLEAN.replace("train\n", "train\n\n,,,,\n  \n"),
    "spaces": CLEAN.replace(",", " , "),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "a space before each quote": re.sub(r"[^,\n]+", r' "\g<0>"', CLEAN),
    "a space before one quote": CLEAN.replace(",007,", ', "007",', 1),
    "empty rows of another separator": EUROPEAN + ",,,\n" * 50,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "names in another case": f"Taken At,SENSOR,level,count,Split\n{BODY}",
    "NA for a number": CLEAN.replace(",,", ",NA,"),
    "spreadsheet error": CLEAN.replace(",,", ",#DIV/0!,"),
    "a word for a missing number": CLEAN.replace(",,", ",Not recorded,"),
    "a unit in each cell": re.sub(r"(\.\d+),(\d*)", r"\1 m/s2,\2", CLEAN),
    "minus sign": CLEAN.replace("-2.25", "\u22122.25"),
    "negative in brackets": CLEAN.replace("-2.25", "(2.25)"),
    "trailing minus": CLEAN.replace("-2.25", "2.25-"),
}


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_file_holds_the_clean_table(save, form):
    assert_frame_equal(read_path(save(SAVED[form]), POLICY), TABLE)


def test_a_gzipped_file_with_a_name_in_capitals(save):
    assert_frame_equal(read_path(save(gzip.compress(CLEAN.encode()), "DATA [1].CSV.GZ"), POLICY), TABLE)


def test_evidence_names_the_rows_of_the_clean_file(save):
    messy = "Export\n\n" + re.sub(r"2026-01-(\d\d)", r"\1.01.2026", SAVED["empty rows"]).replace("test", " Test")
    report = audit(save(messy), POLICY)
    assert report.to_dict() == audit(TABLE, POLICY).to_dict()
    assert [row["test_row"] for row in report["temporal_order"].evidence] == [3]


@pytest.mark.parametrize("seed", range(12))
def test_what_pandas_writes_is_read_back(tmp_path, seed):
    random = np.random.default_rng(seed)
    rows = int(random.integers(3, 400))
    frame = pd.DataFrame(random.normal(size=(rows, int(random.integers(1, 30)))) * 10.0 ** random.integers(-6, 9))
    notes = ["it's", "a, b", "x;y", '5" pipe', "two\nlines", "a\tb", "None"]
    frame = frame.add_prefix("x").assign(note=random.choice(notes, rows), on=random.random(rows) < 0.5, split="train")
    separator, decimal = [",.", ";,", "\t.", "\t,"][seed % 4]
    frame.to_csv(tmp_path / "data.csv", sep=separator, decimal=decimal, index=False)
    assert_frame_equal(read_path(tmp_path / "data.csv", Policy()), pl.from_pandas(frame), check_exact=True)


@pytest.mark.parametrize(
    ("cells", "role", "values"),
    [
        (["7", "7.0", "12"], "entity", [7, 7, 12]),
        (["1.1", "1.10"], "entity", ["1.1", "1.10"]),
        (["1e3", "1000"], "entity", ["1e3", "1000"]),
        (["9007199254740993", "NA"], "features", [9007199254740993, None]),
        (["1" * 22, "2" * 22], "features", ["1" * 22, "2" * 22]),
        (["01234", "98765"], "features", ["01234", "98765"]),
        (["None", "minor"], "target", ["None", "minor"]),
        (["1"] * 5_000 + ["2.5"], "features", [1.0] * 5_000 + [2.5]),
        (["11", "12", "13", "A", "B", "14"], "features", ["11", "12", "13", "A", "B", "14"]),
        (["1.5"] * 9 + ["<0.5"], "ignore", [1.5] * 9 + [None]),
        (["1.5 kg", "900 g"] + [f"{kg}.5 kg" for kg in range(30)], "ignore", None),
        (["1.5", "2.5", '"0,5"'], "features", [1.5, 2.5, 0.5]),
        (["101", "unknown", "102", "unknown"], "features", [101, None, 102, None]),
        (["101", "unknown"], "entity", ["101", "unknown"]),
        (["45%", "0", "7 %", "n.a."], "target", [45, 0, 7, None]),
        (["-$1.50", "$3", "($4.25)"], "features", [-1.5, 3, -4.25]),
        (["1.5e-3V", "2e3V"], "features", [0.0015, 2000]),
        (["1 May 2026", "2 May 2026"], "features", [datetime(2026, 5, 1), datetime(2026, 5, 2)]),
        (["9 PM", "11 PM"], "time", ["9 PM", "11 PM"]),
        (["", ""], "time", [None, None]),
    ],
)
def test_a_column_is_typed_by_all_its_cells(save, cells, role, values):
    path = save("split,x\n" + "".join(f"train,{cell}\n" for cell in cells))
    assert read_path(path, Policy(**{role: "x"}))["x"].to_list() == (values or cells)


READINGS = {
    "fractions": lambda rng: rng.normal(20, 5, 1_000).round(2),
    "whole numbers": lambda rng: rng.integers(400, 900, 1_000),
    "mostly zero": lambda rng: (rng.gamma(2, 3, 1_000) * (rng.random(1_000) < 0.2)).round(1),
}


@pytest.mark.parametrize("share", [0.02, 0.3, 0.8])
@pytest.mark.parametrize("words", [["ERR"], ["no signal", "calibrating"], ["<LOD", "<0.5", "n.d."]], ids=str)
@pytest.mark.parametrize("draw", READINGS.values(), ids=READINGS)
def test_words_among_readings_are_missing(save, draw, words, share):
    cells = [f"{value:g}" for value in draw(np.random.default_rng(0))]
    spoilt = int(share * 1_000)
    cells[:spoilt] = np.resize(words, spoilt)
    table = read_path(save("split,x\n" + "".join(f"train,{cell}\n" for cell in cells)), Policy())
    assert table["x"].to_list() == [None] * spoilt + list(map(float, cells[spoilt:]))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda kg: f"{kg} kg" if kg > 15 else f"{kg * 1_000:g} g", "`.* k?g` and `.* k?g` in `x` are not in the same"),
        (lambda kg: f"{kg} kg" if kg > 20 else kg, "are not in the same unit"),
    ],
)
def test_readings_with_uneven_units_are_refused(save, write, message):
    cells = map(write, READINGS["fractions"](np.random.default_rng(0)))
    with pytest.raises(LeakageInputError, match=message):
        read_path(save("split,x\n" + "".join(f"train,{cell}\n" for cell in cells)), Policy())


@pytest.mark.parametrize("unit", ["", " kg", "°C", " €", " µg/m³", " 1/min", " l/100km"])
def test_a_unit_or_a_word_for_missing_hides_no_leak(save, unit):
    random = np.random.default_rng(0)
    level = pd.Series(random.integers(1, 4, 500)).where(random.random(500) > 0.1)
    frame = pd.DataFrame({"t": range(500), "level": level, "smooth": level.rolling(5, 1, center=True).mean()})
    frame = frame.assign(split=np.where(frame.t < 400, "train", "test"))
    written = frame.assign(level=level.map(f"{{:g}}{unit}".format, na_action="ignore").fillna("unknown"))
    finding = audit(save(written.to_csv(index=False)), Policy(time="t"), checks="future_features")["future_features"]
    assert (finding.status, list(finding.columns)) == ("leak", ["smooth"])


def test_a_category_with_a_unit_matches_a_file_that_lacks_its_word(save):
    rows = [f"{level},{row % 2 + 1}0 mg\n" for row, level in enumerate(np.random.default_rng(0).normal(size=100))]
    train = save("level,dose\n0.5,placebo\n0.25,placebo\n" + "".join(rows[:70]), "a.csv")
    test = save("level,dose\n" + "".join(rows[60:]), "b.csv")
    assert audit({"train": train, "test": test}, Policy())["duplicate_rows"].affected_rows == 10


def test_a_unit_may_be_singular_or_plural(save):
    train, test = save("age\n1 day\n2 days\n3 days\n", "a.csv"), save("age\n2 days\n3 days\n", "b.csv")
    assert Splits({"train": train, "test": test}, Policy()).frame("age").collect()["age"].to_list() == [1, 2, 3, 2, 3]


def test_a_switch_that_was_offline_is_missing(save):
    path = save("split,door\n" + "train,0\ntrain,1\ntest,offline\n" * 20)
    assert read_path(path, Policy())["door"].to_list() == [0, 1, None] * 20


TEXTS = {
    "invoices": [f"{'C' * (number % 30 == 0)}{number}" for number in range(5_000, 5_300)],
    "chromosomes": [*map(str, range(1, 23)), "X", "Y"],
    "doors": ["2", "3", "4", "5+", "unknown"],
    "versions": ["1.0", "1.1", "1.2", "2.0", "2.0.1", "2.1-beta"],
    "diagnoses": [*map(str, range(390, 460)), "250.01", "250.8", "V45", "E812"],
    "causes": ["none", "unknown", "not recorded"],
    "repairs": ["2 pumps", "valve", "none needed"],
    "engines": [f"{litres / 10} {kind}" for litres in range(10, 26, 2) for kind in ("TDI", "TSI")],
    "seats": [f"{row}{seat}" for row in range(1, 70) for seat in "ABCDEF"],
    "hashes": [f"{number * 7919:06x}" for number in range(500)],
    "notes": ["7", "12", "3.5", "40", "valve stuck", "error in pump", "fine"],
}


@pytest.mark.parametrize("cells", TEXTS.values(), ids=TEXTS)
def test_ids_and_categories_with_numbers_among_them_stay_text(save, cells):
    path = save("split,x\n" + "".join(f"train,{cell}\n" for cell in cells * 3))
    assert read_path(path, Policy())["x"].to_list() == cells * 3


def test_time_format_sees_the_digits_as_written(save):
    path = save("month,split\n2026.09,train\n2026.10,test\n")
    assert read_path(path, Policy(time="month", time_format="%Y.%m"))["month"].to_list() == ["2026.09", "2026.10"]


@pytest.mark.parametrize(("text", "value"), [("x;split\n1,234;train\n", 1.234), ('x,split\n"1,234",train\n', 1234)])
def test_the_separator_settles_a_lone_comma(save, text, value):
    assert read_path(save(text), Policy())["x"][0] == value


def test_quotes_that_first_come_far_down(save):
    path = save("note,split\n" + "plain,train\n" * 5_000 + '"a, b",test\n')
    assert read_path(path, Policy()).row(-1) == ("a, b", "test")


def test_an_inch_mark_opens_no_quote(save):
    path = save('pipe,split\n2",train\nlead,train\n3" steel,test\n')
    assert read_path(path, Policy())["pipe"].to_list() == ['2"', "lead", '3" steel']


def test_an_inch_mark_among_quoted_cells_is_refused(save):
    with pytest.raises(LeakageInputError, match='must be quoted, as in "2"" pipe"'):
        read_path(save('pipe,split\n2",train\n"a, b",train\n3" steel,test\n'), Policy())


@pytest.mark.parametrize("seed", range(30))
def test_odd_quotes_are_read_as_python_reads_them_or_refused(save, seed):
    cells = ["plain"] * 6 + ['2"', '"a, b"', ' "c"', '"d""e"', '"f\ng"', 'h "i" j']
    rows = np.random.default_rng(seed).choice(cells, (4, 2))
    text = "a,b,split\n" + "".join(f"{a},{b},train\n" for a, b in rows)
    expected = list(map(tuple, csv.reader(io.StringIO(text), skipinitialspace=True)))[1:]
    if '2"' in rows:
        with contextlib.suppress(LeakageInputError):
            assert read_path(save(text), Policy()).rows() == expected
    else:
        assert read_path(save(text), Policy()).rows() == expected


def test_the_header_is_found_with_no_column_named(save):
    path = save("Readings of May\n\n,a,b,c\n0,1.5,2,3\n1,2.5,3,4\n")
    assert read_path(path, Policy()).columns == ["Unnamed: 0", "a", "b", "c"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("shift", [-2, -1, 0])
def test_a_first_accent_far_down_is_read(save, encoding, shift):
    above = "room,split\n" + "hall,train\n" * 40_000
    text = above + " " * (-len(above) % 2**16 + 2**16 + shift) + "Über,test\n" + "Küche,test\n" * 40_000
    assert read_path(save(text.encode(encoding)), Policy())["room"].unique().sort().to_list() == [
        "Küche",
        "hall",
        "Über",
    ]


def test_an_id_matches_across_encodings(save):
    files = {"train": save(CLEAN.encode("cp1252"), "a.csv"), "test": save(CLEAN.encode("utf-16"), "b.csv")}
    assert audit(files, POLICY, checks="entity_overlap")["entity_overlap"].metrics["shared_entities"] == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        (CLEAN.replace("2026-01-1", "03/02/202"), "ambiguous.*`time_format`"),
        ("x\tsplit\n1,234\ttrain\n2,345\ttest\n", "`1,234` may mark decimals or thousands"),
        (f"{HEADER}\n,,,1/min,\n{BODY}", "label is missing for 1 row.*such as units"),
        (CLEAN.replace("Küche", "hall, east"), "row 4 has more values than the header's 5 names"),
        (CLEAN.replace("NA", '"NA"').replace("Küche", '"open'), "stray quote"),
        (CLEAN + BODY * 50 + "2026-01-17 08:00,007,1.5,1,test,,,,,lost\n", "stray quote or separator"),
        (CLEAN.replace("count", "level"), "more than one column named `level`"),
        (CLEAN.replace("count", "*"), "as a pattern"),
        (CLEAN.replace("sensor", "sensors"), "Did you mean `sensors`"),
        (CLEAN.replace("Küche", "温度、").encode("shift_jis"), "Save it as UTF-8"),
        (CLEAN.replace("ü", "u").encode("utf-16-le"), "NUL bytes.*Save it as UTF-8"),
        ("," * sheets.MOST_COLUMNS + "x\n", "more than 20,000 columns"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_refusal_names_the_cause(save, content, message):
    with pytest.raises(LeakageInputError, match=message):
        audit(save(content), POLICY)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (CLEAN.replace("0.5", "about 0.5"), "Read as missing in `level`: 1 cell holding `about 0.5`."),
        (f"{HEADER}\n,,,1/min,train\n{BODY}", "Read as missing in `count`: 1 cell holding `1/min`."),
    ],
    ids=["a remark", "a row of units"],
)
def test_the_report_names_the_words_that_it_read_as_missing(save, content, note):
    assert audit(save(content), POLICY).notes == [note]


def test_a_file_past_the_size_limit_is_refused(save):
    with save(CLEAN).open("ab") as file:
        file.truncate(sheets.MOST_TEXT_BYTES + 1)
    with pytest.raises(LeakageInputError, match="larger than 2,000 MB"):
        read_path(file.name, POLICY)


def test_the_size_limit_holds_after_unpacking(save, monkeypatch):
    monkeypatch.setattr(sheets, "MOST_TEXT_BYTES", 10**6)
    with pytest.raises(LeakageInputError, match="larger than 1 MB"):
        read_path(save(gzip.compress(CLEAN.encode() * 10_000), "data.csv.gz"), POLICY)


def test_titanic_with_carriage_returns_and_short_rows(data_dir):
    table, clean = read_path(data_dir / "raw/titanic3.csv", Policy()), pl.read_parquet(data_dir / "titanic3.parquet")
    clean = clean.with_columns(pl.col(pl.String).str.strip_chars())
    assert_frame_equal(table, clean, check_dtypes=False)


def test_occupancy_as_r_wrote_it(data_dir):
    files = {"train": data_dir / "raw/occupancy_datatraining.txt", "test": data_dir / "raw/occupancy_datatest.txt"}
    assert audit(files, Policy(time="date"), checks="temporal_order")["temporal_order"].affected_rows == 2_665


def test_air_quality_with_decimal_commas_and_stray_ones(data_dir):
    table = read_path(data_dir / "raw/AirQualityUCI.csv", Policy(time="Date"))
    assert table.shape == (9_357, 15)
    assert table.row(0)[:4] == ("10/03/2004", "18.00.00", 2.6, 1360)
    assert all(dtype.is_numeric() for dtype in table.dtypes[2:])
