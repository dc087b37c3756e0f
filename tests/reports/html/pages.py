"""Made-up records, and their report in a real Chromium."""

import csv
from contextlib import ExitStack, closing, contextmanager
from functools import cache

import pytest

from gradmark.reports.html import page as html_page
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


def report_without_plots(project, paths=""):
    """Drawing them is most of a report's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(html_page, "MAX_PLOTS", 0)
        project.bench(f"report {paths}")


OWN = "data:", "blob:"
DESKTOP = {"width": 1280, "height": 720}


@cache
def _tab(browser, scripts):
    """Tests share it, since each new one starts a process."""
    return browser.new_page(java_script_enabled=scripts)


@contextmanager
def opened(browser, project, query="", viewport=DESKTOP, color_scheme="light", scripts=True):
    """Whatever the test does, there must be no console error and no request."""
    url, trouble = (project.folder / "report.html").as_uri(), []
    listeners = {
        "console": lambda message: trouble.append(message.text),
        "pageerror": lambda error: trouble.append(error),
        "request": lambda it: it.url.startswith((url, *OWN)) or trouble.append(it.url),
    }
    page = _tab(browser, scripts)
    page.set_viewport_size(viewport)
    page.emulate_media(color_scheme=color_scheme)
    with ExitStack() as stack:
        for event, listener in listeners.items():
            page.on(event, listener)
            stack.callback(page.remove_listener, event, listener)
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
