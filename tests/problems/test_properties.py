"""What must hold for any input to the parsers, the data reader, the store and the statistics."""

import contextlib
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from support import REPOSITORY, make_cell

import gradmark
from gradmark.plan import options, parsing
from gradmark.results.compare import sequential
from gradmark.results.compare.thresholds import Threshold
from gradmark.results.record import store
from gradmark.results.record.json_forms import cell_json
from gradmark.results.statistics import estimates, ranking

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

times = st.floats(1e-8, 1e3)
names = st.from_regex(r"[a-z_][a-z0-9_]{0,5}", fullmatch=True)
words = st.from_regex(r"[a-z0-9.]{1,6}", fullmatch=True)
almost_options = st.text("0123456789.,=e+-_% kKMGiBbsunafé٣\0\n", max_size=10) | st.text(max_size=6)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@settings(max_examples=400)
@given(almost_options)
def test_a_parser_answers_or_refuses_and_never_crashes(text):
    for read in "whole_number real_number byte_count duration percentage".split():
        with contextlib.suppress(gradmark.UsageError):
            assert math.isfinite(getattr(parsing, read)("--flag", text))
    for read in "comma_lists problem_names assignments variables".split():
        with contextlib.suppress(gradmark.UsageError):
            assert getattr(parsing, read)("--flag", [text])
    for name in ("order", "chunk", "dynamic"):
        with contextlib.suppress(gradmark.UsageError):
            assert options.read({name: [text]})[name]


@given(st.integers(-(10**30), 10**30))
def test_a_whole_number_reads_back_however_it_is_grouped(number):
    assert {parsing.whole_number("n", text) for text in (f"{number}", f"{number:_}")} == {number}


@given(st.integers(1, 9999), st.integers(1, 4))
def test_sizes_count_in_thousands_or_in_1024s(number, power):
    prefix = " kMGT"[power]
    assert parsing.byte_count("m", f"{number}{prefix}iB") == number * 1024**power
    assert parsing.byte_count("m", f"{number} {prefix}B") == number * 1000**power


@given(st.dictionaries(names, st.lists(words, min_size=1, max_size=3), min_size=1, max_size=3))
def test_assignments_read_the_same_joined_or_apart(values):
    texts = [f"{name}={','.join(each)}" for name, each in values.items()]
    assert parsing.assignments("--param", texts) == values
    assert parsing.assignments("--param", [",".join(texts)]) == values


tables = arrays(
    float, array_shapes(min_dims=2, max_dims=2, min_side=2), elements=st.floats(-1e12, 1e12)
)


@given(
    tables,
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_table_reads_back_exactly_however_it_is_saved(folder, table, separator, end, encoding):
    rows = [[f"c{n}" for n in range(table.shape[1])], *(map(repr, row) for row in table.tolist())]
    (path := folder / "t.csv").write_bytes(end.join(map(separator.join, rows)).encode(encoding))
    np.testing.assert_array_equal(gradmark.read_data(path).values, table)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=300)
@given(
    st.sampled_from([b"", b"\x93NUMPY\x01\x00", b"PK\x03\x04", b"\x1f\x8b", b"\xff\xfe"]),
    st.binary(max_size=40) | st.text('01.,;"\t\n e-a', max_size=30).map(str.encode),
)
def test_any_bytes_give_finite_numbers_or_a_refusal_that_names_the_file(folder, start, rest):
    (path := folder / "any.csv").write_bytes(start + rest)
    try:
        values = gradmark.read_data(path).values
    except ValueError as error:
        assert "any.csv" in str(error)
    else:
        assert values.ndim == 2 and values.size and np.isfinite(values).all()


@settings(max_examples=150)
@given(st.sampled_from(["run", "gate"]), st.data())
def test_a_record_cut_at_any_byte_keeps_its_whole_lines_and_can_go_on(folder, name, data):
    original = REPOSITORY / f"tests/records/schema-1-{name}.jsonl"
    record = original.read_bytes()
    ends = [at for at, byte in enumerate(record) if byte == ord("\n")]
    near_an_end = st.builds(int.__add__, st.sampled_from(ends), st.integers(-1, 1))
    cut = data.draw(st.integers(0, len(record)) | near_an_end)
    (path := folder / "cut.jsonl").write_bytes(record[:cut])
    if cut < ends[0]:
        with pytest.raises(store.RecordError, match="not a gradmark run"):
            store.load(path)
        return
    whole = record[: max(end for end in ends if end <= cut)]
    count = sum(line.startswith(b'{"kind": "cell"') for line in whole.splitlines())
    run = store.load(path)
    expected = store.load(original).cells[:count]
    assert [*map(cell_json, run.cells)] == [*map(cell_json, expected)]  # arrays may be cut off
    assert len(run.warnings) == (cut > len(whole) + 1)

    with contextlib.closing(store.Writer.reopen(run, lambda cell: False)) as writer:
        writer.append_cells([make_cell()])
    assert (len(store.load(path).cells), store.load(path).warnings) == (count + 1, [])


@given(st.lists(times, min_size=2, max_size=20), st.floats(1e-3, 1e3))
def test_an_interval_holds_its_time_and_has_no_unit_of_its_own(samples, factor):
    for estimate in (estimates.undisturbed_time, estimates.average_time, estimates.cold_time):
        one, scaled = estimate(samples), estimate([factor * each for each in reversed(samples)])
        assert one.low < one.centre < one.high
        assert min(samples) * (1 - 1e-12) <= one.centre <= max(samples) * (1 + 1e-12)
        assert vars(scaled) == pytest.approx({k: factor * v for k, v in vars(one).items()}, 1e-6)


@given(st.lists(st.tuples(st.floats(1, 3), st.floats(0.01, 0.3)), min_size=1, max_size=8))
def test_ranks_rise_with_time_and_only_overlapping_cells_tie(figures):
    places = ranking.rank(make_cell(time_s=time, margin=margin) for time, margin in figures)
    assert [place.seconds for place in places] == sorted(time for time, _ in figures)
    assert [place.rank for place in places] == sorted(place.rank for place in places)
    for one in places:
        for other in (other for other in places if other.rank == one.rank):
            assert ranking.overlap(one.cell, other.cell)


sides = st.lists(st.floats(1, 2), min_size=3, max_size=6)


@given(sides, sides)
def test_swapping_a_gates_sides_inverts_its_ratio_and_never_keeps_a_regression(base, head):
    there, back = (
        sequential.decide([block], Threshold(0.05, 0.0), sequential.Stage(1, 1))
        for block in [(base, head), (head, base)]
    )
    assert there.ratio * back.ratio == pytest.approx(1)
    assert there.ci[0] <= there.ratio <= there.ci[1]
    assert (there.verdict == "regressed") == (back.verdict == "improved")
