"""Made-up records, and their report in a real Chromium."""

import csv
from contextlib import closing, contextmanager

from support import make_cell

from gradmark.results.record import store
from gradmark.results.record.reading import begin_run

NASTY = "</svg></script><script>window.pwned=1</script> $x^{ \"'&amp; 損失 \x00"


def write_run(project, name, cells, *lines, **header):
    empty = begin_run(project.folder / name, {"kind": "run", **header})
    with closing(store.Writer.create(empty)) as writer:
        writer.append(
            {"kind": "environment", "id": "e", "cpu": "Test CPU", "versions": {"jax": "9"}}
        )
        writer.append_cells(cells)
        writer.append(*lines)


def timed(backend, seconds, **fields):
    figures = {"peak_bytes": 4096, "compile_s": 0.0, "compiles": 0, "value_time_s": seconds / 3}
    samples = [[seconds, 1.2 * seconds]]
    return make_cell(backend, seconds, samples=samples, environment="e", **figures | fields)


OWN = "data:", "blob:"


@contextmanager
def opened(browser, project, query="", **options):
    """Whatever the test does, there must be no console error and no request."""
    url, trouble = (project.folder / "report.html").as_uri(), []
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("request", lambda r: r.url.startswith((url, *OWN)) or trouble.append(r.url))
        page.goto(url + query)
        yield page
    assert trouble == []


def backends_shown(page):
    return page.locator("table.results tbody tr:visible .backend").all_inner_texts()


def downloaded(page, element):
    with page.expect_download() as download:
        element.click()
    return download.value.path().read_bytes()


def downloaded_rows(page, element):
    return list(csv.DictReader(downloaded(page, element).decode("utf-8-sig").splitlines()))
