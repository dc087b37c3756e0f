"""Every view of a report follows one state, and each download holds what is shown."""

import itertools
import random
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from made_up import sampled, timed
from pages import (
    backends_shown,
    downloaded,
    downloaded_rows,
    opened,
    report_without_plots,
    write_run,
)
from playwright.sync_api import expect
from support import SQUARES, make_cell

from gradmark.diagnostics import Diagnostic
from gradmark.reports.text import rows, summary
from gradmark.results.record.details import PATTERN, Artifact, ProfileRow

MIB = 1 << 20


@pytest.fixture(scope="module")
def race(shared_project):
    cells = [
        timed("numba-rule", 1e-3, compile_s=3.0, compiles=1, peak_bytes=4 * MIB, notes=["own"]),
        timed("jax-reverse", 2e-3, compile_s=1.0, compiles=1, peak_bytes=8 * MIB),
        timed("torch-reverse", 6e-3, peak_bytes=MIB, notes=["own"], patches=["a-patch"]),
        timed("jax-forward", 1e-6, status="estimated", reason="too slow"),
        make_cell("numpy-rule", status="wrong", reason="a bad sign"),
    ]
    cells[1].arrays[PATTERN], cells[1].nonzeros = Artifact.of(np.eye(9, dtype=bool)), 9
    write_run(shared_project, "r.jsonl", cells)
    shared_project.bench("report r.jsonl")
    return shared_project


def plot(page, slug):
    return page.locator(f"figure[data-name$={slug}]")


def visible_texts(figure):
    return figure.locator("text:visible").all_text_contents()


def test_a_hidden_backend_is_in_no_view_and_no_ratio_refers_to_it(browser, race):
    with opened(browser, race) as page:
        # 2 s of compiling ÷ 1 ms a call, and 1 s ÷ 4 ms
        assert [text for text in visible_texts(plot(page, "total")) if "overtakes" in text] == [
            "○ 2,000 calls: numba-rule overtakes jax-reverse",
            "◯ 250 calls: jax-reverse overtakes torch-reverse (patched)",
        ]
        rings = plot(page, "trade-off").locator("g[data-of]:visible use[style*='--ink']")
        assert rings.count() == 2  # numba-rule beats jax-reverse on both
        expect(plot(page, "pattern-1")).to_contain_text("9 non-zeros")

        for backend in ("numba-rule", "numpy-rule"):
            page.get_by_role("checkbox", name=backend).uncheck()
        page.locator("#controls").evaluate("form => form.hidden = true")
        traces = page.get_by_text(re.compile("numba|numpy|bad sign"))
        assert traces.count() and not traces.filter(visible=True).count()
        assert "use jax-reverse" in page.inner_text(".answer")
        assert page.locator(".heat td:visible").all_inner_texts() == [
            "1.00×",
            "~0.000500×",
            "3.00×†",
        ]
        assert page.locator(".results tr:visible td:nth-child(5)").all_inner_texts()[:2] == [
            "1.00",
            "3.00",
        ]
        assert "note torch-reverse (patched): own" in page.inner_text(".remarks")
        assert rings.count() == 2

        svg = downloaded(page, plot(page, "total").get_by_text("Save SVG"))
        saved = " ".join(ElementTree.fromstring(svg).itertext())
        assert "250 calls: jax-reverse overtakes torch-reverse" in saved and "numba" not in saved
        svg = downloaded(page, plot(page, "compile").get_by_text("Save SVG")).decode()
        assert "p n=3: gradient" in svg and ">compile time<" in svg
        listed = downloaded_rows(page, page.get_by_text("Download CSV"))
        assert [row["backend"] for row in listed] == ["jax-reverse", "torch-reverse", "jax-forward"]


RANKS_AND_ANSWERS = """views => views.map((hidden) => {
    change({ hidden });
    const rows = all(".results tbody tr:not([hidden])");
    const texts = rows.map(({ cells }) => [1, 0, 4].map((at) => cells[at].textContent.trim()));
    return [texts, document.querySelector(".answer .partial").textContent];
})"""


def claims(text):
    """What an answer says of ties, of gains, and of what it could not tell."""
    patterns = r"tied with (b\S+ and )?b[\w-]+", r"\S+× \(\S+\) as fast as [\w-]+", r"tell .*:"
    return [found and found[0] for found in (re.search(each, text) for each in patterns)]


def test_the_script_ranks_any_cells_as_the_terminal_would(browser, project):
    rng = random.Random(0)
    cells = [timed(f"b{at}-reverse", 1e-3 * rng.uniform(1, 1.3)) for at in range(6)]
    cells += [timed("wide-reverse", 1.15e-3, margin=0.2)]
    cells += [sampled("slower-reverse", 2.3e-3), sampled("hopeless-reverse", 1.0)]
    write_run(project, "r.jsonl", cells)
    report_without_plots(project, "r.jsonl")
    groups = [each for size in (1, 2, 3, 7) for each in itertools.combinations(cells, size)]
    views = [[cell.identity.backend for cell in cells if cell not in group] for group in groups]
    with opened(browser, project) as page:
        shown = page.evaluate(RANKS_AND_ANSWERS, views)
    for group, (texts, answer) in zip(groups, shown, strict=True):
        table = rows.lay_out(group).rows
        assert sorted(texts) == sorted([row.texts[at] for at in (1, 0, 4)] for row in table)
        if len(group) <= 3:  # beyond that, a card counts the cells and does not name them
            assert claims(answer) == claims(" ".join(summary.advice(group)))
    assert all(map(any, zip(*(claims(answer) for _, answer in shown), strict=True)))


def test_the_view_is_in_the_url_and_survives_back(browser, race):
    with opened(browser, race) as page:
        page.get_by_label("Filter rows").fill("reverse")
        page.get_by_role("button", name="memory").click()
        assert backends_shown(page) == ["torch-reverse", "jax-reverse"]
        shared = page.url
        page.goto("about:blank")
        page.go_back()
        expect(page.get_by_label("Filter rows")).to_have_value("reverse")
        assert backends_shown(page) == ["torch-reverse", "jax-reverse"]

        page.get_by_label("Filter rows").fill("nothing like it")
        expect(page.get_by_text("Nothing matches.")).to_be_visible()
        assert page.locator("h2:visible, h3:visible").all_inner_texts() == ["Machine and method"]
        page.get_by_text("Show everything").click()
        assert len(backends_shown(page)) == 5
        expect(page.get_by_text("Estimates (~) stay last")).to_be_visible()
        failure = page.locator(".heat a.wrong").get_attribute("href")
    with opened(browser, race, "?" + shared.partition("?")[2]) as page:
        assert backends_shown(page) == ["torch-reverse", "jax-reverse"]
    with opened(browser, race, f"?hide=numpy-rule{failure}") as page:
        expect(page.get_by_text("a bad sign")).to_be_in_viewport()


def test_a_wide_table_keeps_its_names_in_view_on_a_phone(browser, race):
    with opened(browser, race, viewport={"width": 360, "height": 700}) as page:
        page.locator(".scroll:has(.results)").evaluate("box => box.scrollLeft = 9999")
        assert 0 <= page.locator(".results .backend").first.bounding_box()["x"] < 40


def test_profiles_filter_sort_with_units_and_download(browser, project):
    def profiled(backend, *times):
        found = [ProfileRow(f"op{at}", "forward", None, 1, t, t, t) for at, t in enumerate(times)]
        return make_cell(backend, profile=found)

    cells = [profiled("jax-reverse", 270e-6, 29.07e-6, 930e-9), profiled("torch-reverse", 1e-3)]
    write_run(project, "r.jsonl", cells, timed=False, profiled=True)
    project.bench("report r.jsonl")
    with opened(browser, project) as page:
        assert "jax-reverse spends 90% on op0" in page.inner_text(".answer")
        page.get_by_label("Filter rows").fill("jax")
        page.get_by_role("button", name="total").click()
        totals = page.locator("details tr:visible td:nth-child(5)")
        assert totals.all_inner_texts() == ["930 ns", "29 µs", "270 µs"]
        listed = downloaded_rows(page, page.get_by_text("Download CSV"))
        assert [row["operation"] for row in listed] == ["op0", "op1", "op2"]
        page.get_by_label("Filter rows").fill("op2")
        assert totals.all_inner_texts() == ["930 ns"]
        listed = downloaded_rows(page, page.get_by_text("Download CSV"))
        assert [row["operation"] for row in listed] == ["op2"]


def test_a_noisy_history_names_the_commit_and_the_way_to_be_sure(browser, project):
    for at, milliseconds in enumerate([3.8, 4.0, 2.5, 5.4, 6.7, 5.1]):
        figures = {"peak_bytes": MIB << (at > 2), "margin": 0.6}
        git = {"commit": f"{at}" * 40, "time": f"2026-01-0{at + 1}T00:00:00Z"}
        cell = timed("jax-reverse", milliseconds / 1e3, **figures)
        cell = cell.explained(None, [Diagnostic("machine-busy")], "command")
        write_run(project, f"runs/{at}.jsonl", [cell], git=git)
    project.bench("report runs")
    with opened(browser, project) as page:
        card = page.locator(".answer").first.inner_text()
        assert "jax-reverse needs 2.00× the memory from 3333333 on." in card
        assert "may take 1.42× as long from 3333333 on, but noise hides the answer" in card
        assert "bench bisect 00000000..55555555 --problem p --backend jax-reverse" in card
        assert page.locator("#history tr:has-text('busy machine')").count() == 6
        listed = downloaded_rows(page, page.get_by_text("Download CSV"))
        assert [row["commit"][0] for row in listed if "memory" in row["marks"]] == ["3"]


def test_a_failure_links_to_its_line_and_a_kernel_is_listed(browser, project):
    project.write("helper.py", "def broken(x):\n    y = x\n    return y.no_such_thing\n")
    variant = "import helper\n@squares.variant\ndef fails(xp, x): return helper.broken(x)"
    project.write("p.py", SQUARES, variant)
    project.bench("check --problem p.py --backend numba-fused,autograd-reverse", 1)
    (project.folder / "helper.py").unlink()
    report_without_plots(project)
    with opened(browser, project) as page:
        page.get_by_role("link", name="helper.py:3").first.click()
        expect(page.locator(".code :target")).to_have_text("return y.no_such_thing")
        expect(page.locator(".code :target")).to_be_in_viewport()
        expect(page.get_by_text("Source of the variant squares")).to_contain_text("p.py:8")
        expect(page.locator("details", has_text="The kernel that")).to_contain_text("def main")


def test_a_history_whose_problem_file_changed_is_settled_by_a_gate(browser, project):
    for at, milliseconds in enumerate([3.8, 4.0, 2.5, 5.4, 6.7, 5.1]):
        git = {"commit": f"{at}" * 40, "time": f"2026-01-0{at + 1}T00:00:00Z"}
        files = {"kind": "sources", "files": {"loss.py": "new" if at > 2 else "old"}}
        cells = [timed("jax-reverse", milliseconds / 1e3, margin=0.6)]
        problems = [{"name": "p", "source": "loss.py", "parameters": {}}]
        write_run(project, f"runs/{at}.jsonl", cells, files, git=git, problems=problems)
    report_without_plots(project, "runs")
    with opened(browser, project) as page:
        commands = page.locator(".answer code").all_inner_texts()
        assert [text.partition(" --backend")[0] for text in commands] == [
            "bench gate --base 22222222 --problem loss.py:p",
            "bench bisect 00000000..55555555 --problem loss.py:p",
        ]


def test_a_saved_plot_defines_every_mark_that_it_draws(browser, race):
    with opened(browser, race, "?hide=numba-rule") as page:
        for slug in ("total", "trade-off"):
            svg = downloaded(page, plot(page, slug).get_by_text("Save SVG")).decode()
            used = set(re.findall(r'href="#(\w+)"', svg))
            assert used and used <= set(re.findall(r' id="(\w+)"', svg))


def test_a_card_follows_the_filter_and_counts_the_faults_that_are_shown(browser, project):
    cells = [timed("jax-reverse", n * 1e-6, params={"n": n}) for n in (30, 300, 3000)]
    cells += [
        make_cell(backend, status="wrong", reason="a bad sign", params={"n": n})
        for backend in ("numpy-rule", "jax-rule", "torch-rule")
        for n in (30, 300)
    ]
    write_run(project, "r.jsonl", cells)
    profiled = make_cell("jax-reverse", profile=[ProfileRow("tanh", None, None, 1, 1.0, 1.0, 1.0)])
    write_run(project, "p.jsonl", [profiled], timed=False, profiled=True)
    report_without_plots(project, "r.jsonl p.jsonl")
    with opened(browser, project) as page:
        times, profile = page.locator(".answer").all_inner_texts()
        assert "3.00 ms" in times and "300 µs" not in times and "And 3 more." in times
        assert "spends 100% on tanh" in profile
        page.get_by_label("jax-rule").uncheck()
        assert "And 1 more." in page.inner_text(".answer")
        page.get_by_label("Filter rows").fill("n=30")
        card = page.inner_text(".answer")
        assert "30.0 µs" in card and card.count("wrong") == 2
