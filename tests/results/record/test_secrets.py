"""What is secret stays out of a record, and of all that is made from one. These are made up."""

import json
import shlex
import subprocess
import sys
import threading

import numpy as np
import pytest
from support import REPOSITORY, SQUARES

import gradmark
from gradmark.cli.export_command import FORMATS
from gradmark.cluster.connection import connected
from gradmark.errors import LoadError
from gradmark.installing import uv
from gradmark.processes import machine
from gradmark.recording import excerpt_lines
from gradmark.results.record import environments
from gradmark.results.record.header import Header
from gradmark.results.record.json_forms import dumps
from gradmark.results.record.redaction import Redactor, without_passwords
from gradmark.results.record.run import Run

SECRET = "zq7madeup"
CHECK = "check --problem p.py --backend autograd-reverse"
LIBRARIES = {"versions": {}}


def shown(project, name):
    """All that can be made from a record, as one text."""
    project.bench(f"report {name} --out page.html")
    run = gradmark.load(project.folder / name)
    forms = [export(run) for export in FORMATS.values()]
    page = (project.folder / "page.html").read_text()
    return "\n".join([page, repr(run), run._repr_html_(), dumps(run.to_json()), *forms])


def drop_cells(path):
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(line for line in lines if json.loads(line)["kind"] != "cell"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:pw@host/a", "https://***@host/a"),
        ("git+https://token@host/a.git@v1", "git+https://***@host/a.git@v1"),
        ("tcp://me:p@s/s#w@host:8786", "tcp://***@host:8786"),
        ("tcp://me:1234@host:8786", "tcp://***@host:8786"),
        ("redis://:pw@host", "redis://***@host"),
        ("me:pw@host:8786", "***@host:8786"),
        ("u=https://a:b@one,https://c:d@two", "u=https://***@one,https://***@two"),
        (
            "got 'https://h/a?n=3&access_token=pw' back",
            "got 'https://h/a?n=3&access_token=***' back",
        ),
        ("https://h/a?X-Amz-Signature=pw&v=2", "https://h/a?X-Amz-Signature=***&v=2"),
        ("https://h/a?t=0a1b2c3d4e5f6a7b8c9d0e", "https://h/a?t=***"),
        ("cut at https://me:passw", "cut at https://***"),
        *(
            (text, text)
            for text in (
                "tcp://host:8786",
                "such as tcp://HOST:8786, and more",
                "tcp://[::1]:8786",
                "https://host:8080/@me/a?id=3#top",
                "https://host/a?key=train",
                "lambda x:x@w",
                "loss.py:12",
            )
        ),
    ],
)
def test_a_url_loses_its_login_and_its_tokens(text, expected):
    assert without_passwords(text) == expected == without_passwords(expected)


def test_a_scripts_arguments_and_variables_are_not_stored(project, monkeypatch):
    import autograd.numpy as anp

    project.lend_setup(monkeypatch)
    monkeypatch.setattr(sys, "argv", ["train.py", "--login", SECRET])
    options = {"backend": "autograd-reverse", "quick": True, "out": project.folder / "r.jsonl"}
    run = gradmark.measure(lambda x: anp.sum(x), np.ones(3), env={"A": "zq7madeup"}, **options)
    assert (run.header.command, run.cells[0].status) == (["python", "train.py"], "ok")
    assert "anp.sum(x)" in run.path.read_text()
    assert SECRET not in run.path.read_text() + shown(project, "r.jsonl")


def test_only_known_settings_are_stored_and_resume_asks_for_the_rest(project):
    quoting = """
        import os

        @squares.variant
        def quoting(xp, x):
            raise ValueError("refused " + os.environ["LOGIN"])
    """
    project.write("p.py", SQUARES, quoting)
    hidden = f"--env LOGIN={SECRET} --env=TORCH_HUB=s{SECRET}"
    hidden += f" --env JAX_COMPILATION_CACHE_DIR=gs://me:x{SECRET}@bucket"
    done = project.bench(f"{CHECK} {hidden} --env OMP_PLACES=cores --env NONE= --out r.jsonl", 1)
    record = project.folder / "r.jsonl"
    assert "refused $LOGIN" in done.stdout
    assert SECRET not in done.stdout + done.stderr + record.read_text() + shown(project, "r.jsonl")
    assert project.lines("r.jsonl")[0]["selection"]["env"] == {
        "LOGIN": "***",
        "TORCH_HUB": "***",
        "JAX_COMPILATION_CACHE_DIR": "gs://***@bucket",
        "OMP_PLACES": "cores",
        "NONE": "",
    }

    drop_cells(record)
    resume = "check --resume r.jsonl"
    asked = "--env TORCH_HUB=... --env JAX_COMPILATION_CACHE_DIR=...\n"
    assert project.refusal(resume).endswith(f"with --env LOGIN=... {asked}")
    assert project.refusal(f"{resume} --env LOGIN={SECRET}").endswith(f"with {asked}")
    for other in ("OMP_PLACES=threads", "MORE=1", "LOGIN="):
        said = project.refusal(f"{resume} {hidden} --env {other}")
        assert "started with other env" in said
        assert SECRET not in said
    cells = project.by("variant", f"{resume} {hidden}", 1)
    assert "refused $LOGIN" in cells["quoting"]["reason"]
    assert SECRET not in record.read_text()


def test_no_hash_depends_on_a_hidden_value():
    one, other = (
        machine.environment(LIBRARIES, {"PIN": pin, "JAX_PIN": pin}, ["PIN"], []) for pin in "12"
    )
    assert (one["id"], environments.likeness(one)) == (other["id"], environments.likeness(other))
    assert environments.differences(one, other) == ["JAX_PIN: *** → ***", "PIN: *** → ***"]
    assert environments.differences(one, one) == []
    stored = Redactor().line(one)
    assert stored["settings"] == {"JAX_PIN": "***", "PIN": "***"}
    assert "PIN: not stored, so it may differ" in environments.differences(stored, stored)


def test_an_old_gate_is_shown_without_its_secrets(project):
    old = (REPOSITORY / "tests/records/schema-1-gate.jsonl").read_text()
    header, *lines = map(json.loads, old.splitlines())
    header["command"] += ["--env", f"A=a{SECRET}", "--base-env", f"b=two {SECRET}"]
    header["selection"]["env"] = {"A": f"a{SECRET}"}
    header["gate"]["base"] += f" with b=two {SECRET} JAX_DISABLE_JIT=1"
    differences = [f"b: none → two {SECRET}", f"JAX_X: {SECRET} → 1", "jax: 0.6 → 0.7"]
    header["gate"]["differences"] = differences
    for line in lines:
        if line["kind"] == "environment":
            line["settings"] |= {"A": f"a{SECRET}", "JAX_X": SECRET}
        elif line["kind"] == "cell":
            line["notes"] += [f"a{SECRET}", f"from https://me:{SECRET}@host"]
    written = "".join(json.dumps(line) + "\n" for line in (header, *lines))
    record = project.write("old.jsonl", written)

    assert SECRET not in shown(project, "old.jsonl")
    run = gradmark.load(record)
    assert (run.warnings, len(run.cells)) == ([], old.count('"kind": "cell"'))
    assert run.comparison_set.base.endswith(" with b=*** JAX_DISABLE_JIT=1")
    assert run.comparison_set.differences == ["b: none → ***", "JAX_X: *** → ***", "jax: 0.6 → 0.7"]
    assert record.read_text() == written


def test_an_old_run_resumes_with_the_values_that_it_holds(project):
    needing = f"import os; assert os.environ['LOGIN'][::-1] == {SECRET[::-1]!r}\n"
    project.write("p.py", needing, SQUARES)
    project.bench(f"{CHECK} --env LOGIN={SECRET} --out r.jsonl")
    drop_cells(record := project.folder / "r.jsonl")
    record.write_text(old := record.read_text().replace("***", SECRET))
    resumed = project.json("check --resume r.jsonl")
    assert [cell["status"] for cell in resumed["cells"]] == ["ok"]
    assert SECRET not in json.dumps(resumed) + record.read_text().removeprefix(old)


def test_an_excerpt_holds_only_the_function_and_no_key(tmp_path):
    source = "LOGIN = 'one'\ndef f(x):\n    return g(x, api_key='0a1b2c3d')\nPIN = 2\ny = f(1)\n"
    (tmp_path / "p.py").write_text(source)
    lines = excerpt_lines(["p.py:3", "p.py:5"], Run(tmp_path, Header(folder=str(tmp_path))))
    assert [(each["line"], each["code"]) for each in map(Redactor().line, lines)] == [
        (2, "def f(x):\n    return g(x, api_key='***')\n"),
        (5, "y = f(1)\n"),
    ]


def test_an_error_that_quotes_an_inherited_token_loses_it(monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", SECRET)
    line = Redactor().line({"kind": "later", "new field": [{"why": f"401 for {SECRET}"}]})
    assert line["new field"] == [{"why": "401 for $HUB_TOKEN"}]


def test_a_variable_that_equals_a_name_leaves_the_name():
    line = {"kind": "cell", "backend": "jax-reverse", "params": {"data": "/my data/a.csv"}}
    assert Redactor([("B", "jax-reverse"), ("DATA", "/my data")]).line(line) == line


@pytest.mark.parametrize("scheme", ["", "tcp://", "nonsense://"])
def test_a_schedulers_password_is_not_printed(scheme):
    address = f"{scheme}me:{SECRET}@127.0.0.1:no-port"
    with pytest.raises(gradmark.UsageError, match="cannot reach") as raised, connected(address):
        pass
    assert SECRET not in str(raised.value)


def test_a_connection_that_fails_leaves_no_thread():
    before = {*threading.enumerate()}
    with pytest.raises(gradmark.UsageError) as raised, connected("127.0.0.1:no-port"):
        pass
    assert "cannot reach" in str(raised.value)  # its traceback keeps the client from the collector
    assert "IO loop" not in [each.name for each in {*threading.enumerate()} - before]


def test_an_indexs_password_reaches_uv_but_not_its_command_line(monkeypatch):
    url, calls = f"https://me:{SECRET}@index.invalid/simple", []

    def run(command, env=None, **options):
        calls.append((command, env))
        listing = "".join(f"global.{name}={url!r}\n" for name in uv._PIP_INDEXES)
        return subprocess.CompletedProcess(command, 1, listing, f"cannot fetch {url}")

    for name in uv._UV_INDEXES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(subprocess, "run", run)
    with pytest.raises(LoadError, match="cannot fetch") as raised:
        (program := uv.Uv()).latest("jax")
    command, env = calls[-1]
    assert SECRET not in shlex.join(command) + str(raised.value) + program.index
    assert env["UV_INDEX_URL"] == env["UV_EXTRA_INDEX_URL"] == env["UV_FIND_LINKS"] == url


def test_a_value_is_hidden_however_a_message_quotes_it(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "--api-key", f"a{SECRET}", "--name", "baseline1"])
    long = "".join(f"{SECRET}{at}" for at in range(30))
    given = {"JWT": long, "AUTH": f"Bearer b{SECRET}", "ODD": f"c\\{SECRET}", "DIR": "/data/run1"}
    redactor = Redactor([*given.items()])
    quoted = [long[:200], long[-50:], f"b{SECRET}", repr(given["ODD"]), f"a{SECRET}"]
    assert redactor.text(" ".join(quoted)) == "$JWT $JWT $AUTH '$ODD' ***"
    assert redactor.text("baseline1 in /data/run2") == "baseline1 in /data/run2"


def test_an_old_record_loses_an_inherited_token_that_a_reason_quotes():
    redactor = Redactor.of_run({"command": ["python", "train.py", f"--token=a{SECRET}"]})
    redactor.line({"kind": "environment", "settings": {"JAX_MY_KEY": f"b{SECRET}"}})
    cell = redactor.line({"kind": "cell", "reason": f"refused a{SECRET} and b{SECRET}"})
    assert cell["reason"] == "refused *** and $JAX_MY_KEY"


def test_a_hidden_part_of_a_parameter_neither_merges_cells_nor_repeats_them(project):
    project.write(
        "p.py",
        """
        import gradmark

        @gradmark.problem(lambda rng, url="": {"x": rng.normal(size=3)}, wrt="x")
        def squares(xp, x):
            return x @ x
        """,
    )
    one = f"--param url=https://me:{SECRET}@host/a"
    assert "differ only in a login" in project.refusal(f"{CHECK} {one},https://you:pw@host/a")
    project.bench(f"{CHECK} {one} --out r.jsonl")
    before = project.lines("r.jsonl")
    project.bench(f"check --resume r.jsonl {one}")
    assert project.lines("r.jsonl") == before
