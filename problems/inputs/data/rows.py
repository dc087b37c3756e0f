"""From a text file's bytes to its rows of cells, however it was encoded and delimited."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from gradmark.problems.inputs.data.table import MAX_TEXT_BYTES, DataError, too_large

SNIFFED_ROWS = 200
_DELIMITERS = "\t;,| "  # commas come late, since decimal ones split every row too
_DIGITS = re.compile(r"[-+\u2212]?[\d.,][\d.,\s'eE+-]*")
_DECIMAL_COMMA = re.compile(r"[-+\u2212]?\d+(\.\d{3})*,\d+([eE][-+]?\d+)?")
_SPACED_THOUSANDS = re.compile(r"[-+\u2212]?\d{1,3}( \d{3})+(,\d+)?")
_DECLARED = re.compile(r'"?sep=(.)"?[\r\n]')  # Excel's first line


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]
    text: str  # as it was written, with its quotes and inner spaces

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def filled(self) -> int:
        """How far its last cell with anything in it reaches."""
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1]), 0)


class Rows:
    """Can be read more than once. Blank rows are left out."""

    def __init__(self, file: IO[bytes]) -> None:
        self._text = _decoded(file)
        self._skipped = 0
        if declared := _DECLARED.match(self._text):
            self.delimiter, self._skipped = declared[1], 1
        else:
            self.delimiter = next(filter(self._splits_most_rows, _DELIMITERS), ",")
            if self.delimiter == ",":
                self.delimiter = next(filter(self._leaves_only_decimal_commas, "| "), ",")

    @property
    def declares_its_delimiter(self) -> bool:
        return bool(self._skipped)

    def first_empty_cell(self, after: int) -> int | None:
        """Its line, in a table of one column. pandas writes "" there, unlike a blank row."""
        if '""' not in self._text:
            return None
        lines = enumerate(re.split(r"\r\n?|\n", self._text), start=1)
        return next((number for number, line in lines if number > after and line == '""'), None)

    def __iter__(self) -> Iterator[Row]:
        return self._split(self.delimiter)

    def _split(self, delimiter: str) -> Iterator[Row]:
        taken: list[str] = []

        def lines() -> Iterator[str]:
            for found in re.finditer(r"[^\r\n]*(?:\r\n?|\n|$)", self._text):
                taken.append(found[0])
                yield found[0]

        reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=delimiter != "\t")
        try:
            for written in reader:
                cells, text = [cell.strip() for cell in written], "".join(taken).strip()
                taken.clear()
                if any(cells) and reader.line_num > self._skipped:
                    yield Row(reader.line_num, cells, text)
        except csv.Error as error:
            raise DataError(f"line {reader.line_num}: {error}. Look for a stray quote") from None

    def _sample(self, delimiter: str) -> list[Row]:
        try:
            return list(itertools.islice(self._split(delimiter), SNIFFED_ROWS))
        except DataError:
            return []

    def _leaves_only_decimal_commas(self, delimiter: str) -> bool:
        """As the space does in "1,5 2,5", which commas would split into 1, "5 2" and 5."""
        rows = [row for row in self._sample(delimiter) if re.search(r"\d,\d", row.text)]
        rows = rows[len(rows) // 4 :]  # past any titles
        if all(_SPACED_THOUSANDS.fullmatch(row.text) for row in rows):
            return False
        for row in rows:
            numbers = sum(bool(_DIGITS.fullmatch(cell)) for cell in row.cells)
            # "Room 1,5" may well be a name and a number.
            is_apart = delimiter != " " or row.text.startswith('"') or numbers > 1
            with_commas = [cell for cell in row.cells if "," in cell]
            if not (
                is_apart and row.filled > 1 and all(map(_DECIMAL_COMMA.fullmatch, with_commas))
            ):
                return False
        return True

    def _splits_most_rows(self, delimiter: str) -> bool:
        rows = self._sample(delimiter)
        split = [row for row in rows if len(row.cells) > 1]
        has_number = any(_DIGITS.fullmatch(cell) for row in split for cell in row.cells)
        return has_number and 2 * len(split) > len(rows)


def _decoded(file: IO[bytes]) -> str:
    import ftfy  # a worker that reads no text need not have it

    if isinstance(file, io.BufferedReader) and (size := file.seek(0, io.SEEK_END)) > MAX_TEXT_BYTES:
        raise too_large(f"{size >> 20:,} MiB of text")
    file.seek(0)
    raw = file.read(MAX_TEXT_BYTES + 1)
    if len(raw) > MAX_TEXT_BYTES:
        raise too_large("more text than that")
    text, _ = ftfy.guess_bytes(raw)
    if "\0" in text:
        raise DataError("it is neither text nor a NumPy file: save it as UTF-8 CSV, or as .npy")
    return text.lstrip("\ufeff").rstrip("\x1a")
