import json
from contextlib import closing

import pytest
from support import make_cell, strict_json

from gradmark.results.record import store


@pytest.fixture
def record(tmp_path):
    path = tmp_path / "run.jsonl"
    with closing(store.Writer.create(path, {"seed": 0})) as writer:
        writer.append({"kind": "environment", "id": "e"}, {"kind": "of the future"})
        writer.append_cells([make_cell(time_s=1.0, variant="損失"), make_cell(value=float("nan"))])
    return path


def test_the_record_is_strict_json_and_reads_back(record):
    assert [strict_json(line)["kind"] for line in record.read_text().splitlines()][-1] == "cell"
    run = store.load(record)
    assert run.cells == [make_cell(time_s=1.0, variant="損失"), make_cell(value=None)]
    assert run.warnings == []


def test_cut_off_at_any_byte_it_keeps_every_whole_cell(record):
    whole = record.read_bytes()
    ends = [at for at, byte in enumerate(whole) if byte == ord("\n")]
    for length in range(len(whole)):
        record.write_bytes(whole[:length])
        if length < ends[0]:
            with pytest.raises(store.RecordError, match="not a gradmark run"):
                store.load(record)
            continue
        run = store.load(record)
        assert len(run.cells) == sum(end <= length for end in ends[-2:])
        assert bool(run.warnings) == (length not in ends and length - 1 not in ends)


@pytest.mark.parametrize("damage", [{"time_s": "fast"}, {"status": "great"}, {"params": 3}])
def test_a_cell_of_the_wrong_types_is_left_out_with_a_warning(record, damage):
    with record.open("a") as file:
        print(json.dumps({"kind": "cell", **make_cell().to_json(), **damage}), file=file)
    run = store.load(record)
    assert len(run.cells) == 2
    assert "line 6 is damaged" in run.warnings[0]


def test_a_newer_schema_asks_for_an_upgrade(record):
    record.write_text('{"kind": "run", "schema": 2}\n')
    with pytest.raises(store.RecordError, match="upgrade gradmark"):
        store.load(record)


def test_a_file_saved_again_on_windows_opens(record):
    cells = store.load(record).cells
    record.write_bytes(b"\xef\xbb\xbf" + record.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert store.load(record).cells == cells
