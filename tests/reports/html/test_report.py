"""The report, in a real Chromium."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from made_up import timed
from pages import (
    NASTY,
    backends_shown,
    downloaded,
    downloaded_rows,
    opened,
    report_without_plots,
    write_run,
)
from playwright.sync_api import expect
from support import SQUARES, make_cell

from gradmark.results.record.comparison import Change, Comparison
from gradmark.results.record.json_forms import comparison_json


@pytest.fixture(scope="module")
def report(shared_project):
    cells = [
        timed("jax-reverse", 900e-6, compile_s=1.0, compiles=1, peak_bytes=900 << 10),
        timed("torch-reverse", 2e-3, peak_bytes=2 << 20, variant=NASTY),
        timed("torch-reverse", 3e-3, peak_bytes=5 << 10),
        timed("jax-forward", 1e-6, status="estimated", reason="too slow"),
        make_cell("numpy-rule", 1e-7, status="wrong", reason=NASTY),
    ]
    code = {"name": NASTY, "kind": "variant", "code": NASTY}
    problems = [{"name": "p", "parameters": {}, "implementations": [code]}]
    command = ["bench", "run", "--problem", "my file.py", "--out", "r.jsonl"]
    write_run(shared_project, "r.jsonl", cells, problems=problems, command=command)
    shared_project.bench("report r.jsonl --plots plots")
    return shared_project


def test_the_answer_comes_first_and_no_wrong_or_estimated_cell_wins(browser, report):
    with opened(browser, report) as page:
        expect(page.locator(".answer")).to_contain_text(
            re.compile(
                r"Use jax-reverse\. It takes 900 µs a call, "
                r"2\.22× \(2\.09–2\.36\) as fast as .* 900 KiB .* 1\.0 s"
            )
        )
        assert page.locator(".heat .fastest").all_inner_texts() == ["1.00×"]
        assert page.locator(".data .fastest .backend").all_inner_texts() == ["jax-reverse"]
        expect(page.locator("figure[data-name$=total]")).to_contain_text(
            "910 calls"
        )  # 1 s ÷ 1.1 ms
        page.locator(".heat").get_by_role("link", name="wrong").click()
        expect(page.locator(".remarks li:has(:target)")).to_be_in_viewport()
        assert page.locator("#about pre").inner_text() == "bench run --problem 'my file.py'"


def test_users_text_stays_text(browser, report):
    with opened(browser, report) as page:
        assert page.evaluate("[window.pwned, document.scripts.length]") == [None, 1]
        expect(page.locator(".remarks")).to_contain_text(
            "<script>window.pwned=1</script> $x^{ \"'&amp; 損失"
        )
        expect(page.locator("figure[data-name$=time]")).to_contain_text("torch-reverse (</sv…損失")


def test_tables_sort_by_value_from_the_keyboard_and_filter(browser, report):
    with opened(browser, report) as page:
        memory = page.locator("table.data tbody td:nth-child(7)")
        heading = page.get_by_role("button", name="memory")
        heading.press("Enter")
        assert memory.all_inner_texts()[:3] == ["5.00 KiB", "900 KiB", "2.00 MiB"]
        heading.press("Enter")
        assert memory.all_inner_texts()[:3] == ["2.00 MiB", "900 KiB", "5.00 KiB"]
        page.get_by_role("button", name="time", exact=True).click()
        assert backends_shown(page)[0] == "jax-reverse"

        page.get_by_label("Filter rows").fill("JAX")
        assert backends_shown(page) == ["jax-reverse", "jax-forward"]
        page.get_by_role("checkbox", name="jax-reverse").uncheck()
        assert backends_shown(page) == ["jax-forward"]
        expect(page.locator("figure[data-name$=time]").get_by_text("jax-reverse")).to_be_hidden()


def test_the_data_and_the_plots_download(browser, report):
    with opened(browser, report) as page:
        assert downloaded_rows(page, page.get_by_text("Download CSV"))[-1]["status"] == "wrong"
        assert downloaded(page, page.get_by_text("Save PNG").first).startswith(b"\x89PNG")
        svg = downloaded(page, page.get_by_text("Save SVG").first)
        assert "jax-reverse" in "".join(ElementTree.fromstring(svg).itertext())
        assert b"var(--" not in svg
        names = {figure.get_attribute("data-name") for figure in page.locator("figure").all()}
    for suffix in ("png", "svg"):
        assert {path.stem for path in report.folder.glob(f"plots/*.{suffix}")} == {
            *names,
            "heat-map",
        }
    for path in report.folder.glob("plots/*.svg"):
        ElementTree.parse(path)


def test_it_reads_on_a_dark_phone_and_without_javascript(browser, report):
    with opened(
        browser, report, viewport={"width": 360, "height": 700}, color_scheme="dark"
    ) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        expect(page.locator("figure").first.get_by_text("jax-reverse")).to_have_css(
            "fill", "rgb(230, 237, 243)"
        )
    with opened(browser, report, scripts=False) as page:
        assert len(backends_shown(page)) == 5
        expect(page.locator("figure svg").first).to_be_visible()
        expect(page.locator("#controls")).to_be_hidden()


def test_a_sweep_a_gate_and_a_history(browser, project):
    for number in range(8):
        slower = 1.5 if number >= 5 else 1.0
        cells = [
            timed("jax-reverse", slower * 1e-3 * n, params={"n": n}, host="a") for n in (1, 100)
        ]
        cells += [timed("torch-reverse", 1e-4 * n**2, params={"n": n}, host="a") for n in (1, 100)]
        git = {"commit": f"{number}" * 40, "time": f"2026-01-0{number + 1}T00:00:00Z"}
        write_run(project, f"runs/{7 - number}.jsonl", cells, git=git)
    comparisons = [
        Comparison(
            make_cell(backend).identity,
            verdict,
            time=Change(verdict, ratio, [ratio - 0.02, ratio + 0.02], 1.05),
        )
        for backend, verdict, ratio in [
            ("jax-rule", "unchanged", 1.0),
            ("torch-rule", "regressed", 1.3),
        ]
    ]
    gate = {"base": "main", "head": "here", "differences": [], "strict": False, "comparisons": 2}
    lines = [{"kind": "comparison", **comparison_json(each)} for each in comparisons]
    write_run(project, "gate.jsonl", [], *lines, gate=gate)
    project.bench("report runs gate.jsonl")
    with opened(browser, project) as page:
        expect(page.locator(".answer").first).to_contain_text(
            "Fail: 1 regressed, 1 unchanged. p f torch-rule takes 1.30× (1.28–1.32) the time.",
            use_inner_text=True,
        )
        [worst, _] = downloaded_rows(page, page.get_by_text("Download CSV"))
        assert (worst["verdict"], worst["time_ratio_low"]) == ("regressed", "1.28")
        expect(page.locator("#gate-1 tbody tr").first).to_contain_text("1.30 (1.28–1.32)")
        expect(page.locator("#p-sweep-1")).to_contain_text(
            "jax-reverse overtakes torch-reverse near n=15."
        )
        assert page.locator("#p-sweep-1 tbody td:nth-child(3)").all_inner_texts() == [
            "1.00",
            "2.00",
        ]
        assert page.locator(".heat tbody tr").count() == 2  # the latest commit's groups alone
        changes = page.locator("#history .remarks li").all_inner_texts()
        assert changes == ["change jax-reverse takes 1.50× as long from 5555555 on."] * 2


def test_a_run_in_which_everything_failed_and_that_was_cut_off(browser, project):
    failed = make_cell(status="error", reason="NameError at p.py:3")
    write_run(project, "r.jsonl", [failed, replace(failed, status="crashed")], planned_cells=3)
    with (project.folder / "r.jsonl").open("a") as record:
        record.write('{"kind": "cell", "probl')
    assert "was cut off" in project.bench("report r.jsonl").stderr
    with opened(browser, project) as page:
        expect(page.locator(".warning")).to_contain_text(["was cut off", "2 of 3 cells"])
        expect(page.locator(".answer")).to_contain_text(
            "No cell gave a checked result. Why: NameError"
        )


def test_a_file_that_is_no_run_gets_a_clear_error(project):
    project.write("r.jsonl", "a,b\n1,2\n")
    assert "not a gradmark run" in project.refusal("report r.jsonl")
    assert not (project.folder / "report.html").exists()


def test_the_real_command_opens_its_page(project):
    write_run(project, "r.jsonl", [make_cell(status="wrong", reason="a bad sign")])
    project.write("viewer", '#!/bin/sh\necho "$1" > opened\n').chmod(0o755)
    project.bench("report r.jsonl --open", env={"BROWSER": "./viewer"})
    page = project.folder / "report.html"
    assert (project.folder / "opened").read_text().strip() == page.as_uri()
    assert "a bad sign" in page.read_text()


def test_a_real_sweep_from_the_terminal_to_the_page(browser, project, clock):
    rules = """
    import time
    squares.rule(name="stalls")(lambda xp, x: (len(x) > 1e4 and time.sleep(99), (x @ x, 2 * x))[1])
    squares.rule(name="sound")(lambda xp, x: (x @ x, 2 * x))
    """
    project.write("p.py", SQUARES, rules)
    shown = project.bench(
        "run --problem p.py --backend numpy --param n=4e4,1e4,2e4 --timeout 4"
    ).stdout
    assert "skipped, since it timed out at n=20000" in " ".join(shown.split())
    assert re.search(
        r"numpy-rule +sound( +\S+( ±\S+)?){2} +(0\.99|1\.00) +3", shown
    )  # its memory is its gradient

    report_without_plots(project)
    with opened(browser, project) as page:
        page.get_by_text("Source of the variant").click()
        expect(page.locator("#squares-problem-1 pre").first).to_contain_text("xp.sum(x * x)")
        expect(page.locator(".heat a.timeout")).to_have_count(2)


def cards(browser, project, paths):
    """Each as its colour and its text."""
    report_without_plots(project, paths)
    with opened(browser, project) as page:
        found = page.locator(".answer").all()
        colours = (
            {*each.get_attribute("class").split()} & {"pass", "fail", "inconclusive"}
            for each in found
        )
        return [
            ("".join(colour), each.inner_text())
            for colour, each in zip(colours, found, strict=True)
        ]


def write_gate(project, day, verdict):
    ratio = 2.0 if verdict == "regressed" else 1.0
    time = Change(verdict, ratio, [ratio - 0.02, ratio + 0.02], 1.05)
    line = {"kind": "comparison"} | comparison_json(
        Comparison(make_cell().identity, verdict, time=time)
    )
    gate = {"base": "main", "head": "here", "differences": [], "strict": False, "comparisons": 1}
    write_run(project, f"{day}.jsonl", [], line, gate=gate, time=f"2026-01-0{day}")


def write_history(project, folder, cells):
    for number, cell in enumerate(cells):
        git = {"commit": f"{number}" * 40, "time": f"2026-01-0{number + 1}T00:00:00Z"}
        write_run(project, f"{folder}/{number}.jsonl", [cell], git=git)


def test_no_gate_is_green_beside_one_that_failed(browser, project):
    for day, verdict in enumerate(["unchanged", "regressed", "unchanged"], start=1):
        write_gate(project, day, verdict)
    (colour, text), others = cards(browser, project, "1.jsonl 2.jsonl 3.jsonl")
    assert colour == "fail" and "2.jsonl" in text and "Fail: 1 regressed" in text
    assert others == ("", "2 other gates passed.")
    assert cards(browser, project, "1.jsonl 3.jsonl")[0][0] == "pass"


def test_a_history_is_green_only_if_its_runs_show_no_change(browser, project):
    def ok(host="a"):
        return timed("jax-reverse", 1e-3, host=host, peak_bytes=0)

    out_of_memory = make_cell(status="oom", reason="it needed 9 GiB", host="a", environment="e")
    for folder, cells, colour, text in [
        ("steady", [ok()] * 4, "pass", "no change in time, memory or compile time"),
        ("short", [ok()] * 2, "inconclusive", "too few to show"),
        ("hosts", [*map(ok, "abc")], "inconclusive", "set GRADMARK_HOST"),
        ("fails", [ok(), out_of_memory], "fail", "runs out of memory from 1111111 on: it needed"),
    ]:
        write_history(project, folder, cells)
        first = cards(browser, project, folder)[0]
        assert first[0] == colour and text in first[1]
