"""A run or a gate as JUnit XML: a test case for each cell."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from gradmark.reports.text import changes
from gradmark.results.exports import cell_id
from gradmark.results.record.cell import SKIPPED, Cell, Identity
from gradmark.results.record.comparison import ComparisonSet

_OUTCOMES = {"ok": "", "wrong": "failure", **dict.fromkeys(["estimated", *SKIPPED], "skipped")}
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def cells_junit(cells: Sequence[Cell], shortfall: Sequence[str] = ()) -> str:
    cases = [_failure_of_the_whole("the run", each) for each in shortfall]
    return _document("gradmark run", cases + [_cell_case(cell) for cell in cells])


def _cell_case(cell: Cell) -> ElementTree.Element:
    case = _case(cell.identity, _OUTCOMES.get(cell.status, "error"), cell.status, cell.reason)
    if cell.status != "ok":
        return case
    if cell.translated_from:
        properties = ElementTree.SubElement(case, "properties")
        source = _legal(cell.translated_from)
        ElementTree.SubElement(properties, "property", name="translated_from", value=source)
    doubts = _legal(f"check: {cell.check}: {'; '.join(cell.notes)}")
    if cell.check == "none":
        ElementTree.SubElement(case, "skipped", message=doubts).text = doubts
    elif cell.check == "partial":
        ElementTree.SubElement(case, "system-out").text = doubts
    if cell.time_s:
        case.set("time", f"{cell.time_s:.9f}")
    return case


def comparisons_junit(compared: ComparisonSet) -> str:
    cases = []
    for each in compared.worst_first:
        outcome = "" if each.verdict in ("unchanged", "improved") else "skipped"
        reason, doubt = each.reason, changes.doubt(each)
        if each.fails(compared.strict):
            outcome = "failure"
        elif doubt:
            doubt = f"warning: {doubt}"
        if doubt:
            reason = f"{reason}; {doubt}" if reason else doubt
        case = _case(each.identity, outcome, each.verdict, reason)
        ElementTree.SubElement(case, "system-out").text = "\n".join(
            f"{metric}: {changes.change_text(change).strip()}"
            for metric, change in each.metrics.items()
        )
        cases.append(case)
    if compared.verdict == "fail" and not any(case.find("failure") is not None for case in cases):
        cases.append(_failure_of_the_whole("the gate", changes.headline(compared)))
    return _document("gradmark gate", cases)


def _failure_of_the_whole(what: str, message: str) -> ElementTree.Element:
    case = ElementTree.Element("testcase", classname="gradmark", name=f"{what} as a whole")
    ElementTree.SubElement(case, "failure", message=_legal(message))
    return case


def _case(it: Identity, outcome: str, label: str, reason: str | None) -> ElementTree.Element:
    case = ElementTree.Element("testcase", classname=_legal(it.problem), name=_legal(cell_id(it)))
    if outcome:
        ElementTree.SubElement(case, outcome, message=_legal(f"{label}: {reason}"))
    return case


def _document(name: str, cases: Sequence[ElementTree.Element]) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite")
    suite.extend(cases)
    for count, outcome in [("failures", "failure"), ("errors", "error"), ("skipped", "skipped")]:
        suite.set(count, str(len(suite.findall(f"testcase/{outcome}"))))
    suite.attrib |= {"name": name, "tests": str(len(cases))}
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _legal(text: str) -> str:
    """XML cannot hold most control characters, even escaped."""
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)
