import gzip
import pickle

import numpy as np
import pytest
from numpy.lib import format as npy

from gradmark import read_data
from gradmark.problems.inputs.data import rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NUMBERS = [[1.5, -2.0, 1234.5], [0.25, 4.0, 6.0], [7.0, 8e-3, 9.0]]
CLEAN = "1.5,-2,1234.5\n0.25,4,6\n7,8e-3,9\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def saved(tmp_path, content, name="data.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "a,b,c\n" + CLEAN,
        "x,2019,2020\n" + CLEAN,
        "0,1,2\n" + CLEAN,
        "2019,2020,2021\n" + CLEAN,
        "# a b c\n" + CLEAN.replace(",", " "),
        '"a"\t"b"\t"c"\n"1"\t1.5\t-2\t1234.5\n"2"\t0.25\t4\t6\n"3"\t7\t8e-3\t9\n',
        CLEAN.encode("utf-16-be").join([b"\xfe\xff", b""]),
        b"a\x81,b,c\n" + CLEAN.encode(),
        "2024\na,b,c\n" + CLEAN,
        CLEAN.replace("\n", ",x;y\n"),
        "a,1.5,-2,1234.5\nb,0.25,4,6\nsum,7,8e-3,9\n",
        "# a,b,c\n" + CLEAN,
        "Results of 2026\n\na,b,c\n" + CLEAN,
        "Results,,\n" + CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n,,\r\n\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  "),
        CLEAN.replace("1234.5", '"1,234.5"').replace("-", "\u2212"),
        SEMICOLONS,
        "sep=;\nLänge, mm;b;c\n" + SEMICOLONS.replace("1234,5", "1.234,5"),
        ("Länge;b;c\n" + SEMICOLONS.replace("1234", "1\xa0234")).encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
        ",a,b,c\n0,1.5,-2,1234.5\n1,0.25,4,6\n2,7,8e-3,9\n",
        'p,1.5,-2,1234.5\n"q, r",0.25,4,6\n,7,8e-3,9\nTotal,8.75,2.008,1249.5\n',
    ],
)
def test_a_file_as_people_save_it_gives_the_same_numbers(tmp_path, content):
    assert read_data(saved(tmp_path, content)).values.tolist() == NUMBERS


@pytest.mark.parametrize("label", ["c", "C", -2, "2"])
def test_the_label_and_text_are_set_aside(tmp_path, label):
    with pytest.warns(UserWarning, match="set aside as text: who"):
        data = read_data(saved(tmp_path, "a,b,c,who\n1,2,3,x\n4,5,6,y\n"), label)
    assert (data.values.tolist(), data.labels.tolist(), data.columns) == (
        [[1, 2], [4, 5]],
        [3, 6],
        ["a", "b"],
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n\n3,\n5,6\n", "line 4 has '' for b, which is a missing value"),
        ("NA,2\n3,4\n5,6\n", "line 1 has 'NA'"),
        ("1,2\n3,nan\n5,6\n", "line 2 has 'nan'"),
        ("1.5,oops\n3,4\n5,6\n", "line 1 has 'oops'"),
        ("1,2\n3,1_0\n5,6\n", "line 2 has '1_0'"),
        ("1,2\n3,4\n5\n7,8\n", "line 3 has 1 cells"),
        ("1,2\n3,4,5\n6,7\n8,9\n", "line 2 has 3 cells"),
        ("1,5;2\n3.25;4\n5;6\n", "line 2 has '3.25'"),
        ('"1,234",2\n3,4\n', "could be a decimal or a number in the thousands"),
        ("0,1\n2.5,3.5\n4.5,0.5\n", "line 1 could be a header .* or the first row"),
        ("0,1,2\n3,4,5\n6,7,8\n", "line 1 could be a header .* or the first row"),
        ("2019,2020\n1987,1991\n2001,2003\n", "line 1 could be a header"),
        ("length\n1,5\n2,25\n3,75\n", "line 2: '1,5' could be in one column"),
        ("1,5\n2,05\n3,75\n", "line 2: '2,05' could be in one column"),
        ("NaN\n1.5\n2.5\n", "line 1 has 'NaN'"),
        ("a\nNA\nNA\n1.5\n2.5\n3.5\n", "line 2 has 'NA'"),
        ('a\n1.5\n""\n2.5\n', "line 3 has a missing value"),
        ("a\n<0.1\n1.5\n2.5\n", "line 2 has '<0.1'"),
        ("a,b\n#DIV/0!,5\n1,2\n3,4\n", "line 2 has '#DIV/0!'"),
        ("a,b\nlost,5\n1,2\n3,4\n", "line 2 has 'lost'"),
        ("who,a\nAnn,\nBo,1.5\nCy,2.5\n", "line 2 has '' for a"),
        ("", "no numbers"),
        ("a,b\n", "no numbers"),
        (b"\x00\x01\x02", "neither text nor"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged"),
    ],
)
def test_what_cannot_be_read_for_certain_names_the_row_or_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read_data(saved(tmp_path, content))


@pytest.mark.parametrize(
    "content",
    [
        "# x y cls\n1.5 10.5 0\n2.5 20.5 1\n",
        "# x y cls\n1.5\t10.5\t0\n2.5\t20.5\t1\n",
        "# x, y, cls\n1.5 10.5 0\n2.5 20.5 1\n",
        '"x","y","cls"\n"17",1.5,10.5,0\n"4",2.5,20.5,1\n',
        "# x,y,cls\n1.5,10.5,0\n2.5,20.5,1\n",
        '"x" "y" "cls"\n"1" 1.5 10.5 0\n"2" 2.5 20.5 1\n',
        "x\ty\tcls\nMazda\t1.5\t10.5\t0\nFiat\t2.5\t20.5\t1\n",
    ],
)
def test_numpys_and_rs_headers_name_the_right_columns(tmp_path, content):
    data = read_data(saved(tmp_path, content), label="y")
    assert (data.labels.tolist(), data.columns) == ([10.5, 20.5], ["x", "cls"])
    assert data.values.tolist() == [[1.5, 0], [2.5, 1]]


@pytest.mark.parametrize("header", ["x y", "sepal length y cls"])
def test_names_that_do_not_line_up_pick_no_label(tmp_path, header):
    path = saved(tmp_path, f"{header}\n1.5 10.5 0\n2.5 20.5 1\n")
    assert read_data(path, label=1).labels.tolist() == [10.5, 20.5]
    with pytest.raises(ValueError, match="names for 3 columns"):
        read_data(path, label="y")


def test_a_declared_delimiter_settles_a_column_of_decimal_commas(tmp_path):
    one, two = (read_data(saved(tmp_path, f"sep={each}\nlength\n1,5\n2,25\n")) for each in ";,")
    assert (one.values.tolist(), two.values.tolist()) == ([[1.5], [2.25]], [[1, 5], [2, 25]])


WEIGHTS = [[75.5], [80.25], [66.1]]
WITH_COMMAS = "75,5\n80,25\n66,1\n"


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("sep=;\n" + WITH_COMMAS, None),
        ("sep=;\nweight, kg\n" + WITH_COMMAS, ["weight, kg"]),
        ('"weight, kg"\n"75,5"\n"80,25"\n"66,1"\n', ["weight, kg"]),
        ('"x"\n"1" 75.5\n"2" 80.25\n"3" 66.1\n', ["x"]),  # R's write.table, in four ways
        ('"x"\n"7",75.5\n"2",80.25\n"9",66.1\n', ["x"]),
        ('"x"\n"Ann Lee" 75,5\n"Bo" 80,25\n"Cy" 66,1\n', ["x"]),
        ('"1" 75.5\n"2" 80.25\n"3" 66.1\n', None),
        ('"","x"\n"1",75.5\n"2",80.25\n"3",66.1\n', ["x"]),  # R's write.csv
        (",0\n0,75.5\n1,80.25\n2,66.1\n", ["0"]),  # a Series of pandas
        ("\t0\nAnn\t75.5\nBo\t80.25\nCy\t66.1\n", ["0"]),
        (",weight\n0,75.5\n1,80.25\n2,66.1\n", ["weight"]),
        ("weight\nkg\n75.5\n80.25\n66.1\n", ["weight"]),
        (",,weight,\n,,75.5,\n,,80.25,\n,,66.1,\n", ["weight"]),
    ],
)
def test_one_column_stays_one(tmp_path, content, columns):
    data = read_data(saved(tmp_path, content))
    assert (data.values.tolist(), data.columns) == (WEIGHTS, columns)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (WITH_COMMAS, "line 1: '75,5' could be in one column .* sep=; .* sep=,"),
        ("weight, kg\n" + WITH_COMMAS, "line 2: '75,5' could be in one column"),
        ("weight,kg\n" + WITH_COMMAS, "line 2: '75,5' could be in one column"),
        ("Gewicht, netto\n" + WITH_COMMAS, "line 2: '75,5' could be in one column"),
        ("t, s\n" + WITH_COMMAS, "line 2: '75,5' could be in one column"),
        ("80\n" + WITH_COMMAS, "could be in one column .* line 1 has 1 cell"),
        ("80\n81\n82\n83\n75,5\n", "line 5 has 2 cells.* sep=;"),
        ("75,5 kg\n80,25 kg\n", "could be in one column .* decimal points"),
        ("Ann 75,5\nBo 80,25\n", "could be in one column .* decimal points"),
        ("1,234.5\n2,500.0\n", "could be in one column .* thousands"),
        ("1 234\n12 500\n", "could be in one column .* thousands"),
        ("x\n1 75.5\n2 80.25\n", "line 1: 'x' could be a title .* row numbers"),
        (" 0\n0 75.5\n1 80.25\n", "line 1: '0' could be a title .* row numbers"),
        ("# weight, kg\n" + WITH_COMMAS, "line 2: '75,5' could be in one column"),
        ("0\n75.5\n80.25\n", "line 1 could be a header .* pandas"),
        ("0\n75\n80\n", "line 1 could be a header .* pandas"),
        ("who,0\nAnn,75.5\nBo,80.25\n", "line 1 could be a header .* pandas"),
        ("2019\n75.5\n80.25\n", "line 1 could be a header"),
        ("1,2,3\n" + "6.64,5.66,2.39\n" * 3, "line 1 could be a header"),
        ("400,450,7\n" + "6.64,5.66,1\n" * 4, "line 1 could be a header"),
        ("2\n" + "2.51\n4.37\n" * 4, "line 1 could be a header"),
        ("sep=;\n7,109\n6,880\n", "'7,109' could be a decimal or a number in the thousands"),
        ("Survey results\n34 170 65\n28 182 80\n45 165 59\n", "line 1: .* could be a title"),
        ("4.O2\n1.1\n2.2\n", "line 1 has '4.O2'"),
        ("b\n4.O2\n1.1\n2.2\n", "line 2 has '4.O2'"),
        ("a,b\n1.5,7\n" + "2.5,\n" * 9, "b is mostly empty, but line 2 has '7'"),
        ("a,b,c\n" + "2.5,,1\n" * 300 + "1.5,7,1\n", "b is mostly empty, but line 302"),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_that_has_two_readings_is_refused(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read_data(saved(tmp_path, content))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        *(
            (f"{above}\n75,5\n60,8\n", [[75, 5], [60, 8]])
            for above in ("sep=,", "age,height", "x, y", "max,min", '"a b", "c"', "# age, height")
        ),
        ("75, 5\n60, 8\n", [[75, 5], [60, 8]]),
        ("75,5\n60,-8\n", [[75, 5], [60, -8]]),
        ("7,5\n" * 300 + "6.5,8\n", [[7, 5]] * 300 + [[6.5, 8]]),
        ("0.125,1\n1.250,0\n", [[0.125, 1], [1.25, 0]]),
        ("1,5 2,5\n3,5 4\n", [[1.5, 2.5], [3.5, 4]]),
        ("1,5|2,5\n3,5|4\n", [[1.5, 2.5], [3.5, 4]]),
        ("Our results\n1,75.5\n2,80.25\n", [[1, 75.5], [2, 80.25]]),
        ("0\n0.5\n1\n", [[0], [0.5], [1]]),
        ("0.0\n0.5\n", [[0], [0.5]]),
        ('Our results\n""\n7\n8\n', [[7], [8]]),
        ("count\n0\n75\n", [[0], [75]]),
        ("2019\n1987\n", [[2019], [1987]]),
        ("1,0,0\n" + "0.9,0.1,0.2\n" * 4, [[1, 0, 0]] + [[0.9, 0.1, 0.2]] * 4),
        ("3\n" + "2.5\n4.5\n" * 4, [[3]] + [[2.5], [4.5]] * 4),
        (",1,3\n0,6.5,5.5\n1,2.5,3.5\n", [[6.5, 5.5], [2.5, 3.5]]),
        ("Unnamed: 0,a\n0,6.5\n1,2.5\n", [[6.5], [2.5]]),
        (",,a,b,c\n0,0,6.5,1,2\n0,1,2.5,3,4\n", [[6.5, 1, 2], [2.5, 3, 4]]),
        ("kind,x,y\na,1,2\nb,3,4\nAll,4,6\n", [[1, 2], [3, 4]]),
        ("# a b\n1.5 2.5\n3.5 4.5\n# end\n", [[1.5, 2.5], [3.5, 4.5]]),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_file_that_has_one_reading_is_read(tmp_path, content, expected):
    assert read_data(saved(tmp_path, content)).values.tolist() == expected


@pytest.mark.parametrize(
    "content",
    [
        "x,y,z\nm,kg,°C\n1.5,2,3\n4.5,5,6\n",
        "x;y;z\n[m];;[1/s]\n1,5;2;3\n4,5;5;6\n",
        "A title\nx,y,z\n,kg,\n1.5,2,3\n4.5,5,6\n",
        "x,y,z\nm/s²,-,1\n1.5,2,3\n4.5,5,6\n",
        "x,y,z\n-,-,-\n1.5,2,3\n4.5,5,6\n",
        "x,y,z,remark\n1.5,2,3,\n4.5,5,6,\n",
        "x,gap,y,z\n1.5,NA,2,3\n4.5,NA,5,6\n",
        ",,,x,y,z\n,,,1.5,2,3\n,,,4.5,5,6\n",
    ],
)
def test_units_and_empty_columns_are_set_aside(tmp_path, content):
    with pytest.warns(UserWarning, match="holds units|as empty"):
        data = read_data(saved(tmp_path, content), label="y")
    assert (data.values.tolist(), data.labels.tolist()) == ([[1.5, 3], [4.5, 6]], [2, 5])
    assert data.columns == ["x", "z"]


def test_a_label_is_found_above_unknown_units_and_must_not_be_empty(tmp_path):
    path = saved(tmp_path, "x,y,z\nfurlongs,stone,ells\n1.5,2,\n4.5,5,\n")
    assert read_data(path, label="y").labels.tolist() == [2, 5]
    with pytest.raises(ValueError, match="column 'z' is empty"):
        read_data(path, label="z")


def test_a_row_that_may_be_all_missing_is_not_dropped_in_silence(tmp_path):
    with pytest.warns(UserWarning, match="rows without numbers .* line 3"):
        data = read_data(saved(tmp_path, "a,b\n1.5,2\n,\n3.5,4\n"))
    assert data.values.tolist() == [[1.5, 2], [3.5, 4]]


def test_numpy_files(tmp_path):
    np.save(tmp_path / "a.npy", NUMBERS)
    np.savez_compressed(tmp_path / "a.npz", points=NUMBERS, kind=["x", "y", "z"])
    assert read_data(tmp_path / "a.npy", label=0).labels.tolist() == [1.5, 0.25, 7]
    data = read_data(tmp_path / "a.npz", label="kind")
    assert (data.values.tolist(), data.labels.tolist()) == (NUMBERS, ["x", "y", "z"])
    np.save(tmp_path / "a.npy", [[1, 2], [np.nan, 4]])
    with pytest.raises(ValueError, match="row 2, column 1"):
        read_data(tmp_path / "a.npy")


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def test_nothing_is_unpickled(tmp_path):
    objects = np.array([Trap()], dtype=object)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", objects)
    for path in (tmp_path / "a.npy", tmp_path / "a.npz", saved(tmp_path, pickle.dumps(Trap()))):
        with pytest.raises(ValueError, match="pickle"):
            read_data(path)


def test_beyond_the_limit_it_refuses_before_it_reads(tmp_path, monkeypatch):
    with (tmp_path / "a.npy").open("wb") as file:
        npy.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 9)}
        )
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(1 << 40)
    monkeypatch.setattr(rows, "MAX_TEXT_BYTES", 1000)
    for path in (
        tmp_path / "a.npy",
        tmp_path / "a.csv",
        saved(tmp_path, gzip.compress(b"1\n" * 999, mtime=0)),
    ):
        with pytest.raises(ValueError, match="the limit is 100,000,000 numbers"):
            read_data(path)


def test_trimap_takes_all_of_a_file_with_duplicate_points(project):
    points = np.repeat(np.random.default_rng(0).normal(size=(5, 3)), 8, axis=0)
    np.save(project.folder / "clean.npy", points)
    body = "".join(f"{';'.join(map(str, row))};kind {at};7\r\n" for at, row in enumerate(points))
    project.write("messy.csv", "\ufeffMy points\r\nx;y;z;name;class\r\n" + body.replace(".", ","))
    command = "check --problem trimap --backend numpy --dtype float32 --param data="
    [clean], [messy] = (
        project.cells(command + each) for each in ("clean.npy", "messy.csv --param label=class")
    )
    assert (messy["status"], messy["params"]["n"]) == ("ok", None)
    assert messy["inputs_digest"] == clean["inputs_digest"]
    assert "set aside as text: name" in " ".join(messy["notes"])
    assert "too few points: 40, of 41" in project.refusal(command + "clean.npy --param n=41")
    assert "the path of a file" in project.refusal(command + "digit")
