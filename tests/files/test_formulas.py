"""A formula with no stored value is an error wherever the model would read it."""

import io
import re
import zipfile

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal
from openpyxl.worksheet.formula import ArrayFormula

import invopt_framework as invopt
from invopt_framework.files.tables import read_groups, read_observations

MODEL = invopt.make_model("qp", variables=["x"], Q=[1], c=["r * price"], unknowns={"r": (0, 9)})
TABLE = {"C2": "id", "D2": "price", "E2": "x", "F2": "note"}
TABLE |= {"C3": "a", "D3": 1, "E3": 2, "C4": "b", "D4": 3, "E4": 4}


def zipped(parts):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return io.BytesIO(file.getvalue())


def workbook(cells, pattern="^", replacement=""):
    """Return the table with some cells changed, and then its XML."""
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"], book.active["A2"] = "Notes", "=1+1"
    sheet = book.create_sheet("May")
    for name, value in (TABLE | cells).items():
        sheet[name] = value
    book.save(file)
    with zipfile.ZipFile(file) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    part = "xl/worksheets/sheet2.xml"
    return zipped(parts | {part: re.sub(pattern, replacement, parts[part])})


@pytest.mark.parametrize(
    ("cells", "named"),
    [
        ({"E4": "=D4*2"}, "E4"),
        ({"D3": "=1"}, "D3"),
        ({"E3": "=1", "E4": "=2"}, "E3"),
        ({"D9": "=D4", "E9": "=E4"}, "D9"),
        ({"E2": '="x"'}, "E2"),
        ({"E2": None, "AB2": "x", "AB4": "=1"}, "AB4"),
        ({"B5": ArrayFormula("B5:E6", "=B3:E4")}, "D5"),
    ],
)
def test_a_formula_with_no_value_is_named(cells, named):
    with pytest.raises(invopt.InputError, match=f"cell {named}: the formula has no stored value"):
        read_observations(MODEL, workbook(cells))


def test_formulas_that_the_model_does_not_read_do_not_matter():
    cells = dict.fromkeys(("E1", "G2", "A3", "C3", "F4", "F9"), "=1")
    assert read_observations(MODEL, workbook(cells)).values.tolist() == [[2], [4]]
    assert len(read_observations(MODEL, workbook({"E4": "=1"}), decisions=False)) == 2
    with pytest.raises(invopt.InputError, match="sheet 'May', cell C3"):
        read_groups(MODEL, workbook(cells), "id")


@pytest.mark.parametrize(
    ("stored", "value"), [("><f>1</f><v>0</v>", 0), (' t="str"><f>""</f><v></v>', np.nan)]
)
def test_a_stored_value_is_read(stored, value):
    file = workbook({"E4": "=1"}, r"><f>1</f><v ?/?>(</v>)?", stored)
    assert_array_equal(read_observations(MODEL, file).values, [[2], [value]])


def test_a_header_of_formulas_alone_is_named():
    with pytest.raises(invopt.InputError, match="sheet 'May', cell C2"):
        read_observations(MODEL, workbook(dict.fromkeys(("C2", "D2", "E2", "F2"), "=1")))


def test_a_misspelt_column_is_not_blamed_on_a_formula_elsewhere():
    with pytest.raises(invopt.InputError, match="the nearest is 'prize'"):
        read_observations(MODEL, workbook({"D2": "prize", "A1": "=1", "F3": "=1"}))


def test_cells_need_not_state_their_places():
    cells = {"A1": "price", "B1": "x", "A2": 1, "B2": "=1"} | dict.fromkeys(TABLE)
    with pytest.raises(invopt.InputError, match="cell B2"):
        read_observations(MODEL, workbook(cells, r' r="\w+"'))


def open_document(last):
    def cell(value):
        kind = "string" if isinstance(value, str) else "float"
        stored = f'office:{"string-" * (kind == "string")}value="{value}"'
        return f'<table:table-cell office:value-type="{kind}" {stored}/>'

    margin = '<table:table-cell table:number-columns-repeated="2"/>'
    spaces = (
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    content = (
        f"<office:document-content {' '.join(spaces)}><office:body><office:spreadsheet>"
        f'<table:table table:name="May">'
        f"<table:table-row>{margin}{cell('price')}{cell('x')}</table:table-row>"
        f'<table:table-row table:number-rows-repeated="2">{margin}{cell(1)}{cell(2)}'
        f"</table:table-row><table:table-row>{margin}{cell(3)}"
        f'<table:table-cell table:formula="of:=1" {last}</table:table-row>'
        "</table:table></office:spreadsheet></office:body></office:document-content>"
    )
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped({"mimetype": kind, "META-INF/manifest.xml": "<m/>", "content.xml": content})


@pytest.mark.parametrize(
    ("last", "value"),
    [
        ('office:value-type="float" office:value="4"/>', 4),
        ("><text:p/></table:table-cell>", np.nan),
    ],
)
def test_open_document_values_are_read(last, value):
    assert_array_equal(read_observations(MODEL, open_document(last)).values, [[2], [2], [value]])


def test_an_open_document_formula_with_no_value_is_named():
    with pytest.raises(invopt.InputError, match="sheet 'May', cell D4"):
        read_observations(MODEL, open_document("/>"))
