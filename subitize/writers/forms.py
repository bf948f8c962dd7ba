"""The form in which a table is saved, so that rows added to it look like the rest."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from subitize.data.spreadsheets import as_text

DELIMITERS = ",;\t"
OPTIONAL = {"low", "high", "doubt"}


@dataclass(frozen=True)
class Form:
    delimiter: str = ","
    decimal: str = "."
    newline: str = "\r\n"
    # Of our columns, among others that a user added; -1 for one that the table does not have.
    places: tuple[int, ...] | None = None

    def line(self, row: Iterable[object]) -> str:
        """Text is quoted where any spreadsheet might split it, as one set to semicolons would."""
        cells = [as_text(cell) if isinstance(cell, str) else cell for cell in row]
        risky = any(";" in cell or "\t" in cell for cell in cells if isinstance(cell, str))
        if self.decimal != ".":
            cells = [
                str(c).replace(".", self.decimal) if isinstance(c, float) else c for c in cells
            ]
        if self.places:
            placed = dict(zip(self.places, cells, strict=True))
            cells = [placed.get(place) for place in range(max(placed) + 1)]
        text = io.StringIO()
        writer = csv.writer(
            text,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_NONNUMERIC if risky else csv.QUOTE_MINIMAL,
        )
        writer.writerow(cells)
        return text.getvalue().removesuffix("\r\n") + self.newline


def csv_bytes(rows: Iterable[Iterable[object]], form: Form | None = None) -> bytes:
    return "".join(map((form or Form()).line, rows)).encode()


def form_of(text: str, columns: Sequence[str]) -> Form | None:
    """The form of a table whose first line names these columns, or all but `OPTIONAL` ones."""
    header, newline = (*re.split(r"(\r\n|\n|\r)", text, maxsplit=1), "\r\n")[:2]
    for delimiter in DELIMITERS:
        names = [name.strip().lower() for name in next(csv.reader([header], delimiter=delimiter))]
        if set(columns) - OPTIONAL <= set(names):
            number = rf'(?:^|{delimiter})"?\d+([.,])\d+"?(?:{delimiter}|\r|$)'
            marks = re.search(number, text, re.MULTILINE) if delimiter != "," else None
            decimal = marks[1] if marks else "," if delimiter == ";" else "."
            places = tuple(names.index(each) if each in names else -1 for each in columns)
            return Form(delimiter, decimal, newline, places)
    return None
