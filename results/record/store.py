"""The record: one JSON Lines file a run, appended to as the run goes."""

import json
import math
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO, Self

from gradmark.results.record.advice import Consultation
from gradmark.results.record.bisection import Bisection, Step, Suspects
from gradmark.results.record.cell import Cell, Identity, known_fields
from gradmark.results.record.comparison import Comparison
from gradmark.results.record.details import Artifact, Excerpt
from gradmark.results.record.redaction import Redactor
from gradmark.results.record.run import Run
from gradmark.results.record.validation import Header, check_types, converted, parse_line

SCHEMA = 1
RUNS_FOLDER = Path(".gradmark/runs")
MAX_HEADER_BYTES = 64 << 20
_START = b'{"kind": "run"'
_DAMAGE = (ValueError, KeyError, TypeError, RecursionError)  # what reading a bad line raises


class RecordError(ValueError):
    """A record cannot be read or written. The message holds the remedy."""


def dumps(data: Any, indent: int | None = None) -> str:
    """Strict JSON: what is not a finite number becomes null."""
    return json.dumps(_finite(data), allow_nan=False, indent=indent)


def _finite(data: Any) -> Any:
    if isinstance(data, float):
        return data if math.isfinite(data) else None
    if isinstance(data, Mapping):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(value) for value in data]
    return data


def new_path() -> Path:
    return RUNS_FOLDER / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}.jsonl"


def latest_path() -> Path:
    stored = sorted(RUNS_FOLDER.glob("*.jsonl"), key=lambda path: (path.stat().st_mtime, path))
    if not stored:
        raise RecordError(
            f"no run is stored under {RUNS_FOLDER}/: name one, or start with `bench run`"
        )
    return stored[-1]


def load(path: str | os.PathLike[str]) -> Run:
    """Open a stored run. Damaged lines are passed over, each with one of the run's `warnings`.

    Any secrets that an earlier version stored are hidden.
    """
    path = Path(path)
    with _reading(path) as file:
        header = _header(path, file.readline(MAX_HEADER_BYTES))
        redactor = Redactor.of_run(header)
        run = Run(path, redactor.line(header))
        _add_line(run, run.header)
        for number, line in enumerate(file, start=2):
            try:
                if line.strip():
                    _add_line(run, redactor.line(parse_line(line)))
            except _DAMAGE:
                fault = "is damaged" if line.endswith(b"\n") else "was cut off"
                run.warnings.append(f"{path}: line {number} {fault} and is left out")
    return run


def header_as_written(path: Path) -> dict[str, Any]:
    """Only to resume with: that of an older record may hold secrets."""
    with _reading(path) as file:
        return _header(path, file.readline(MAX_HEADER_BYTES))


@contextmanager
def _reading(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise RecordError(
            f"cannot read {path}: {error.strerror}. Runs are stored under {RUNS_FOLDER}/"
        ) from None


def is_record(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_START)) == _START


def _is_cut_off_header(line: bytes) -> bool:
    """Then nothing had been measured."""
    if line.endswith(b"\n") or not _START.startswith(line[: len(_START)]):
        return False
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return True
    return False


def _header(path: Path, line: bytes) -> dict[str, Any]:
    if line and _is_cut_off_header(line):
        raise RecordError(
            f"{path} is not a gradmark run, as it was cut off in its first line, before any "
            f"result: run its command again, with the same --out"
        )
    try:
        header = json.loads(line)
    except (ValueError, RecursionError):
        header = None
    if not (isinstance(header, dict) and header.get("kind") == "run"):
        raise RecordError(
            f"{path} is not a gradmark run: give a .jsonl file that `bench run` wrote, "
            f"such as one under {RUNS_FOLDER}/"
        )
    if header.get("schema") != SCHEMA:
        raise RecordError(
            f"{path} has schema {header.get('schema')!r}, and this gradmark reads {SCHEMA}: "
            f"upgrade gradmark"
        )
    try:
        check_types(header, Header)
    except ValueError:
        raise RecordError(
            f"{path}: its first line is damaged. Restore it, or make a new run"
        ) from None
    return header


def _add_line(run: Run, line: dict[str, Any]) -> None:
    if line["kind"] == "run" and (ends := line.get("bisect")):
        run.bisection = Bisection(ends["good"], ends["bad"], ends["package"])
    elif line["kind"] == "environment":
        run.environments[line["id"]] = line
    elif line["kind"] == "cell":
        # A line is flat: its identity's fields stand beside the others.
        check_types(line | {"identity": line, "arrays": {}}, Cell)
        run.cells.append(cell := Cell.from_json(line))
        if names := line.get("artifacts"):
            run.missing_arrays[cell.identity] = set(names)
    elif line["kind"] == "sources":
        check_types(line["files"], dict[str, str])
        run.sources |= line["files"]
    elif line["kind"] == "artifact":  # it follows its cell
        check_types(line, Artifact)
        if not run.cells or run.cells[-1].identity != Identity(**known_fields(Identity, line)):
            raise ValueError("an artifact without its cell")
        run.cells[-1].arrays[str(line["name"])] = Artifact(**known_fields(Artifact, line))
        run.missing_arrays.get(run.cells[-1].identity, set()).discard(line["name"])
    elif line["kind"] == "excerpt":
        run.excerpts.append(converted(line, Excerpt))
    elif line["kind"] == "advice":
        run.consultation = converted(line, Consultation)
    elif line["kind"] == "comparison":
        check_types(line | {"identity": line}, Comparison)
        run.comparisons.append(Comparison.from_json(line))
    elif line["kind"] == "step" and run.bisection:
        check_types(line | {"comparison": line | {"identity": line}}, Step)
        run.bisection.steps.append(Step.from_json(line))
    elif line["kind"] == "bisection" and run.bisection:
        run.bisection.found = converted(line["found"], list[Suspects])


class Writer:
    """Appends to a record, which it holds locked, and keeps `run` in step with the file.

    Secrets reach neither of the two, so whatever is shown should be taken from `run`.
    """

    def __init__(self, file: BinaryIO, run: Run, redactor: Redactor) -> None:
        self._file, self._redactor = file, redactor
        self.run = run

    @classmethod
    def create(cls, path: Path, header: Mapping[str, Any]) -> Self:
        file = _open_locked(path)
        if os.fstat(file.fileno()).st_size:
            with path.open("rb") as old:
                if _is_cut_off_header(old.readline(MAX_HEADER_BYTES)) and not old.read(1):
                    file.truncate(0)
        if os.fstat(file.fileno()).st_size:
            file.close()
            raise RecordError(
                f"{path} already exists: choose another --out, or finish it with --resume"
            )
        redactor = Redactor.of_run(header)
        first_line = redactor.line({"kind": "run", "schema": SCHEMA, **header})
        writer = cls(file, Run(path, first_line), redactor)
        writer.append(writer.run.header)
        return writer

    @classmethod
    def reopen(
        cls, path: Path, stale: Callable[[Cell], bool], env: Mapping[str, str] | None = None
    ) -> Self:
        """Go on with a record, less its damaged lines and the cells that will be run again.

        `env` holds the run's variables, whose values must stay out of it.
        """
        redactor = Redactor.of_run(header_as_written(path), env)
        with _open_locked(path):
            old = path.read_bytes()
            kept = b"".join(line + b"\n" for line in _lines_to_keep(old, stale, redactor))
            if kept != old:
                draft = path.with_name(f".{path.name}.draft")
                draft.write_bytes(kept)
                draft.replace(path.resolve())
        return cls(_open_locked(path), load(path), redactor)

    def append(self, *lines: Mapping[str, Any]) -> None:
        """In one write, so that a race is stored whole or not at all."""
        texts = [dumps(self._redactor.line(line)) for line in lines]
        try:
            self._restore_if_gone()
            self._write("".join(text + "\n" for text in texts).encode())
        except OSError as error:
            raise RecordError(
                f"cannot write {self.run.path}: {error.strerror}. Make room, then use --resume"
            ) from None
        for text in texts:
            _add_line(self.run, parse_line(text))

    def append_cells(self, cells: list[Cell]) -> None:
        self.append(*(line for cell in cells for line in lines_of(cell)))

    def close(self) -> None:
        self._file.close()

    def _write(self, data: bytes) -> None:
        while data:  # the file has no buffer, so that closing it after a failure writes nothing
            data = data[self._file.write(data) :]

    def _restore_if_gone(self) -> None:
        """A record that was deleted or moved can still be read through the open file."""
        path, ours = self.run.path, os.fstat(self._file.fileno())
        if path.exists() and os.path.samestat(path.stat(), ours):
            return
        self._file.seek(0)
        with self._file:
            written = self._file.read()
        if path.exists():  # something else has taken its name
            path = self.run.path = path.with_stem(f"{path.stem}-{secrets.token_hex(2)}")
        self._file = _open_locked(path)
        self._write(written)


def lines_of(cell: Cell) -> Iterator[dict[str, Any]]:
    yield {
        "kind": "cell",
        **cell.to_json(),
        **({"artifacts": [*cell.arrays]} if cell.arrays else {}),
    }
    for name, artifact in cell.arrays.items():
        yield {"kind": "artifact", **vars(cell.identity), "name": name, **vars(artifact)}


def _lines_to_keep(
    record: bytes, stale: Callable[[Cell], bool], redactor: Redactor
) -> Iterator[bytes]:
    scratch = Run(Path(), {})
    for text in record.splitlines():
        try:
            _add_line(scratch, line := redactor.line(parse_line(text)))
        except _DAMAGE:
            continue
        if not (line["kind"] in ("cell", "artifact") and stale(scratch.cells[-1])):
            yield text


def _open_locked(path: Path) -> BinaryIO:
    import fcntl  # not at the top, or Windows could not even be told that it is unsupported

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if (
            path.parent == RUNS_FOLDER
            and not (ignore := RUNS_FOLDER.parent / ".gitignore").exists()
        ):
            ignore.write_text("*\n")  # so that the user's checkout stays clean
        file = path.open("a+b", buffering=0)
    except OSError as error:
        raise RecordError(f"cannot write {path}: {error.strerror}. Choose another --out") from None
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise RecordError(f"another run is writing {path}: wait for it to end") from None
    except OSError:
        pass  # a file system without locks
    return file
