"""Every ordinary way of saving a table gives the same numbers, or an error that names the cause."""

import csv
import io
import json
import os
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import invopt_framework as invopt
from invopt_framework.files import blocks
from invopt_framework.files.tables import iter_rows, read_groups, read_observations, read_row

NAN = np.nan


def model_of(signal="price", variables=("x1", "x2"), **keys):
    unknowns = {"r": (0, 9)}
    return invopt.make_model(
        "qp", variables=variables, Q=[1, 1], c=["r", f"`{signal}`"], unknowns=unknowns, **keys
    )


MODEL = model_of()
COLUMNS = {"price": [1234.5, 0.25], "x1": [-2.0, NAN], "x2": [3.0, 4.125]}
CLEAN = "price,x1,x2\n1234.5,-2,3\n0.25,,4.125\n"
ROWS = [{"price": 1234.5, "x1": -2, "x2": 3}, {"price": 0.25, "x1": None, "x2": 4.125}]


def numbers(rows):
    return np.hstack((rows.features[:, 1:], rows.values))


def is_clean(rows):
    assert_array_equal(numbers(rows), np.array(list(COLUMNS.values())).T)


def read(text, model=MODEL):
    return read_observations(model, io.BytesIO(text.encode()))


TEXTS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'price,x1,x2\n"1234,5",-2,3\n"0,25",,"4,125"\n',
    "grouped by points": "price;x1;x2\n1.234,5;−2;3\n0,25;;4,125\n",
    "grouped by spaces": "price;x1;x2\n1\u00a0234,5;-2;3\n0,25;;4,125\n",
    "grouped by commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "aligned": " price  x1  x2\n1234.5  -2   3\n  0.25  NA 4.125 \n",
    "parentheses": CLEAN.replace("-2", "(2)"),
    "titles": "price x1 x2 in May\nunits,5\n\n" + CLEAN,
    "empty rows": CLEAN.replace("3\n", "3\n\n  \n,,\n# checked\n") + ",,\n",
    "commented header": "# " + CLEAN,
    "case and spacing": CLEAN.replace("price,x1,x2", "PRICE , X 1,x_2"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "extra columns": 'x2,"my\nnote",x1,price\n3,"a,\nb",-2,1234.5\n4.125,5" pipe,,0.25\n',
    "json lines": "\n".join(map(json.dumps, ROWS)),
    "json without nulls": json.dumps(ROWS[0]) + '\n\n{"x2": 4.125, "price": 0.25}\n',
    "fenced": f"```csv\n{CLEAN}```\n",
    "full-width": CLEAN.replace("0.25", "０．２５"),
    "json comment": "// exported\n" + "\n".join(map(json.dumps, ROWS)),
    "json rows": json.dumps(ROWS, indent=2),
    "json columns": pd.DataFrame(COLUMNS).to_json(),
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_a_text_gives_the_clean_numbers_whole_and_row_by_row(text):
    is_clean(read(text))
    is_clean(invopt.Observations.joined(list(iter_rows(MODEL, io.StringIO(text, newline="")))))


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Größe", e) for e in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")]
    + [("coût de la matière première", "cp1252"), ("Množství", "cp1250"), ("Цена товара", "cp1251")]
    + [("価格表", "cp932"), ("가격", "cp949"), ("价格", "gb18030")],
)
def test_encodings(name, encoding):
    content = CLEAN.replace("price", name).encode(encoding)
    is_clean(read_observations(model_of(name), io.BytesIO(content)))


def test_a_garbled_name_comes_with_its_remedy():
    with pytest.raises(invopt.InputError, match=r"'año' is missing.* save it as UTF-8"):
        read(CLEAN.replace("price", "ańo"), model_of("año"))


@pytest.mark.parametrize(
    "data",
    [
        COLUMNS,
        ROWS,
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS).to_records(),
        pl.DataFrame(ROWS),
        pl.DataFrame(ROWS).lazy(),
        COLUMNS | {"x1": np.ma.array([-2, 7], mask=[False, True])},
    ],
    ids=lambda data: type(data).__name__,
)
def test_tables_in_memory(data):
    is_clean(read_observations(MODEL, data))


def test_parquet(tmp_path):
    pl.DataFrame(ROWS).write_parquet(tmp_path / "d.parquet")
    is_clean(read_observations(MODEL, tmp_path / "d.parquet"))


def test_a_workbook_is_searched_for_its_sheet_and_header(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "d.xlsx"
    book.active["A1"] = "Notes"
    book.create_sheet("Empty")
    sheet = book.create_sheet("May")
    for row in ([], [], [None, "Title"], [None, *COLUMNS], *([None, *r.values()] for r in ROWS)):
        sheet.append(row)
    book.save(path)
    is_clean(read_observations(MODEL, path))
    book.copy_worksheet(sheet)["C5"] = "#DIV/0!"
    book.save(path)
    is_clean(read_observations(MODEL, f"{path}#May"))
    with pytest.raises(invopt.InputError, match="sheets 'May', 'May Copy'"):
        read_observations(MODEL, path)
    with pytest.raises(invopt.InputError, match="row 5, column 'x1': '#DIV/0!'"):
        read_observations(MODEL, f"{path}#May Copy")


HEAD = "price,x1,x2\n"
FAULTS = {
    "": "empty",
    HEAD: "no rows",
    "prize,x1,x2\n1,2,3\n": "column 'price' is missing; the nearest is 'prize'",
    "price,x1,x2,x1\n1,2,3,4\n": "duplicate columns for 'x1'",
    "price,X1,x2,x 1\n1,2,3,4\n": "duplicate columns for 'x1'",
    HEAD + "1,2,3\n\n,2,3\n": "row 4, column 'price': the cell is empty",
    HEAD + "1,two,3\n": "row 2, column 'x1': 'two' is not a number",
    HEAD + "1,-inf,3\n": "row 2, column 'x1': '-inf' is not a finite",
    HEAD + "1,1e200,3\n": "not a finite number below",
    HEAD + "1,,\n": "nothing is observed",
    HEAD + '0.5,"1,234",3\n': "'1,234' is ambiguous",
    HEAD + '5,"1,234",3\n': "'1,234' is ambiguous",
    "price;x1;x2\n1.234;950;3\n": "'1.234' is ambiguous",
    "price\tx1\tx2\n1.234\t1\t3\n950\t1\t3\n": "'1.234' is ambiguous",
    "price;x1;x2\n1.234;0,5;3\n": "'1.234' is ambiguous",
    "price;x1;x2\n0.5;0,5;3.5\n": "'0,5' is not a number in a table with decimal points",
    HEAD + "1,5,2,3\n": "row 2 has 4 cells",
    HEAD + "1,2\n": "row 2 has 2 cells",
    'price,x1,x2,note\n1,2,3,"a\n4,5,6,b\n': "row 2: .* unclosed quote",
    "day,price,x1,x2\n1,1,2,3\nTotal,1,2,3\n": "row 3 .* totals",
    HEAD + "1,(-5),3\n": r"'\(-5\)' is not a number",
    HEAD + "1,-(5),3\n": r"'-\(5\)' is not a number",
    HEAD + "1,(5,3\n": r"'\(5' is not a number",
    HEAD + "1,(5 kg),3\n": r"'\(5 kg\)' is not a number",
    HEAD + "1,(),3\n": r"'\(\)' is not a number",
    HEAD + '5,"(1,234)",3\n': r"'\(1,234\)' is ambiguous; write -1234",
    "price\tx1\tx2\n(1.234)\t1\t3\n950\t1\t3\n": r"'\(1.234\)' is ambiguous",
    '{"price": 1, "x1": 2, "x2": 3}\n{"price": 1,\n': "line 2 is not JSON",
    '{"price": 1, "x1": 2, "x2": 3, "x1": 4}': "duplicate key 'x1'",
    '{"price": 1, "x1": [2], "x2": 3}': "column 'x1': '.2.' is not a number",
    '[{"a":' * 10_000: "nested too deeply",
    "PAR1 and no more": "Parquet",
    "PK\x03\x04 and no more": "workbook",
}


@pytest.mark.parametrize(("text", "message"), FAULTS.items(), ids=FAULTS.values())
def test_a_fault_names_the_file_and_the_cause(tmp_path, text, message):
    (tmp_path / "d.csv").write_text(text)
    with pytest.raises(invopt.InputError, match=rf"d\.csv: .*{message}"):
        read_observations(MODEL, tmp_path / "d.csv")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("absent.csv", "absent.csv: cannot read it"),
        (COLUMNS | {"x2": [1]}, "differ in length"),
        (COLUMNS | {"price": np.array(["2020", "2021"], "M8[ns]")}, "row 1, column 'price'"),
        (COLUMNS | {"price": [1, 2j]}, "row 2, column 'price'"),
        (pd.DataFrame([[1, 2, 3, 4]], columns=["price", "x1", "x2", "x1"]), "duplicate"),
        (np.ones((2, 3)), "a table must be"),
        ([[1, 2, 3]], "row 1 must map"),
    ],
)
def test_faults_in_memory(data, message):
    with pytest.raises(invopt.InputError, match=message):
        read_observations(MODEL, data)


def test_names_that_look_alike_stay_apart():
    assert numbers(read("x,X,price\n1,2,3\n", model_of(variables=("X", "x")))).tolist() == [
        [3, 2, 1]
    ]
    flows = model_of(variables=("flow[1,3]", "flow[13]"))
    assert numbers(read("flow[13],Flow[1, 3],price\n1,2,3\n", flows)).tolist() == [[3, 2, 1]]
    with pytest.raises(invopt.InputError, match="'x_1_11' is missing"):
        read("x_11_1,y,price\n1,2,3\n", model_of(variables=("x_1_11", "y")))


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("(5.25)", -5.25),
        ("(5,25)", -5.25),
        ("( .5 )", -0.5),
        ("(1,234.5)", -1234.5),
        ("(1.234,5)", -1234.5),
        ("(1 234,5)", -1234.5),
        ("（５）", -5),
    ],
)
def test_parentheses_mean_a_minus(cell, value):
    assert numbers(read(f"price;x1;x2\n1;{cell};3\n")).tolist() == [[1, value, 3]]
    assert numbers(read_row(MODEL, {"price": 1, "x1": cell, "x2": 3}, 1))[0, 1] == value


def test_a_last_row_that_happens_to_be_the_sum_is_data():
    model = invopt.make_model("qp", variables=["x"], Q=[1], c=["-k * dose"], unknowns={"k": (0, 9)})
    text = "dose,x\n" + "".join(f"{2**i},{3 * 2**i}\n" for i in range(12))
    estimate = invopt.fit(model, io.StringIO(text))
    assert (estimate.observations, estimate.theta["k"]) == (12, pytest.approx(3))


def test_weights():
    model = model_of(row_weight="w")
    assert read("W,price,x1,x2\n2,1,1,1\n0,1,1,1\n", model).weights.tolist() == [2, 0]
    assert read_row(model, ROWS[0] | {"w": 3}, 1).weights.tolist() == [3]
    with pytest.raises(invopt.InputError, match="row 7, column 'w': the weight -1 is negative"):
        read_row(model, ROWS[0] | {"w": -1}, 7)


def test_a_row_is_read_as_a_table_is():
    second = pd.Series({"X2": "4,125", "x1": "", "Price": "0,25"})
    is_clean(invopt.Observations.joined([read_row(MODEL, ROWS[0], 1), read_row(MODEL, second, 2)]))
    with pytest.raises(invopt.InputError, match="row 7, column 'price'"):
        read_row(MODEL, ROWS[0] | {"price": NAN}, 7)


@pytest.mark.parametrize("first", [HEAD + "1,2,3\n", '{"price": 1, "x1": 2, "x2": 3}\n'])
def test_a_row_is_given_while_the_pipe_is_still_open(first):
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe, open(writing, "wb", buffering=0) as feed:
        feed.write(first.encode())
        assert numbers(next(iter_rows(MODEL, pipe))).tolist() == [[1, 2, 3]]


def test_a_bad_cell_loses_only_its_group():
    text = "id,price,x1,x2\n007,1,2,3\nb,1,oops,3\n7,4,5,6\n007,7,8,9\n"
    groups = read_groups(MODEL, io.StringIO(text), "ID")
    assert list(groups) == ["007", "b", "7"]
    assert numbers(groups["007"]).tolist() == [[1, 2, 3], [7, 8, 9]]
    assert "row 3, column 'x1'" in str(groups["b"])


@pytest.mark.parametrize("other", ["north", "North ", "NORTH\u00a0"])
def test_labels_that_differ_only_in_case_or_space_are_both_named(monkeypatch, other):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 8)
    text = "id," + HEAD + "North,1,2,3\n" * 5 + f"{other},1,2,3\n"
    with pytest.raises(invopt.InputError) as caught:
        read_groups(MODEL, io.StringIO(text), "id")
    assert f"'North' (row 2) and {other!r} (row 7)" in str(caught.value)


def test_a_label_with_a_leading_space_in_a_frame_is_named():
    with pytest.raises(invopt.InputError, match=r"'a' .* and ' a' "):
        read_groups(MODEL, COLUMNS | {"id": ["a", " a"]}, "id")


def test_a_label_that_is_always_padded_alike_is_one_group(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 8)
    groups = read_groups(MODEL, io.StringIO("id," + HEAD + " a ,1,2,3\n" * 9), "id")
    assert {label: len(rows) for label, rows in groups.items()} == {"a": 9}


def test_a_table_of_many_blocks_keeps_its_numbers_and_lines(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 20)
    values = np.random.default_rng(0).normal(size=(60, 3))
    lines = [f"n{i}," + ",".join(map(repr, row)) for i, row in enumerate(values.tolist())]
    lines[24] = lines[24].replace("n24", '"two\nlines"')
    lines[40:40], lines[50:50] = [""], [",,,"]
    rows = read("id," + HEAD + "\n".join(lines))
    assert_array_equal(numbers(rows), values)
    assert rows.lines.tolist() == [n for n in range(2, 64) if n not in (42, 52)]
    lines[57] = "n,1,inf,3"
    with pytest.raises(invopt.InputError, match="row 59, column 'x1'"):
        read("id," + HEAD + "\n".join(lines))


@given(
    st.lists(st.tuples(*[st.integers(-(10**8), 10**8)] * 3), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from([(".", ""), (",", ""), (".", ","), (",", "."), (",", " ")]),
    st.integers(0, 4),
)
def test_no_spelling_is_misread(rows, separator, marks, digits):
    values, file = np.array(rows) / 10**digits, io.StringIO()
    spelling = str.maketrans({".": marks[0], ",": marks[1]})
    cells = [[f"{value:,.{digits}f}".translate(spelling) for value in row] for row in values]
    csv.writer(file, delimiter=separator).writerows([COLUMNS, *cells])
    try:
        found = numbers(read(file.getvalue()))
    except invopt.InputError as error:
        assert "ambiguous" in str(error) or marks[1] == "."  # noqa: PT017
    else:
        # With no comma or semicolon in sight, 1.234 is a decimal.
        if not (marks[1] == "." and digits == 0 and separator != ";"):
            assert_array_equal(found, values)


def test_a_small_csv_imports_nothing_heavy(cases):
    code = f"""
import sys, invopt_framework as invopt
from invopt_framework.files.tables import read_observations
read_observations(invopt.load_model({str(cases / "idle_plant.toml")!r}), "-")
print(*{{"narwhals", "pandas", "pyarrow", "python_calamine"}} & set(sys.modules))"""
    table = (cases / "idle_plant.csv").read_bytes()
    assert subprocess.check_output([sys.executable, "-c", code], input=table).strip() == b""
