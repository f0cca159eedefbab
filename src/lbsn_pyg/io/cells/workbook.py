"""Conversion of a spreadsheet to CSV, so that both get the same header detection."""

import csv
import io
from datetime import date, datetime, time

import python_calamine

from lbsn_pyg.errors import InputError
from lbsn_pyg.io.cells.header import find_header
from lbsn_pyg.io.cells.input_file import InputFile
from lbsn_pyg.io.limits import check_table_shape
from lbsn_pyg.io.table_schema import TableSchema

_MAX_EXACT_INTEGER = 1e15  # A spreadsheet stores 15 significant digits.


def convert_workbook(file: InputFile, schema: TableSchema) -> InputFile:
    """Return the sheet that matches `schema` as a CSV file, or `file` if it is not a workbook."""
    if file.file_type != "workbook":
        return file
    try:
        workbook = python_calamine.load_workbook(io.BytesIO(file.content))
        sheets = {name: _convert_sheet(file, workbook, name) for name in workbook.sheet_names}
    except python_calamine.CalamineError as error:
        raise InputError(f"{file} is not a readable workbook ({error}). Save it as CSV.") from None
    names = [name for name, sheet in sheets.items() if find_header(sheet, schema)]
    if len(names) > 1:
        raise InputError(f"{file} has {schema.name} in the sheets {names}. Merge them into one.")
    return sheets[names[0]] if names else max(sheets.values(), key=lambda s: len(s.content))


def _convert_sheet(
    file: InputFile, workbook: python_calamine.CalamineWorkbook, name: str
) -> InputFile:
    """Return sheet `name` of `workbook` as an in-memory CSV file with the path of `file`."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    last_row, last_column = sheet.end or (0, 0)
    check_table_shape(str(file), last_row + 1, last_column + 1, file.stored_bytes)
    text = io.StringIO()
    rows = sheet.to_python(skip_empty_area=False)
    csv.writer(text).writerows(map(_format_cell, row) for row in rows)
    converted = InputFile(file.path, "utf-8")
    converted.content, converted.stored_bytes = text.getvalue().encode(), file.stored_bytes
    return converted


def _format_cell(cell: object) -> object:
    """Return `cell` as a spreadsheet exports it, so that a rounded id remains detectable."""
    if isinstance(cell, float) and cell.is_integer():
        return int(cell) if abs(cell) < _MAX_EXACT_INTEGER else f"{cell:.14E}"
    return datetime.combine(cell, time()) if type(cell) is date else cell
