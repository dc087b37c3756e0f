"""Gives the lines of a record from before diagnostics the fields that today's lines have.

This is the only code that recognises a sentence. The sentences are those that earlier versions
wrote, so they stay as they are when today's words change.
"""

import re
from typing import Any

from gradmark.diagnostics import Diagnostic, quoted

_SENTENCES = {
    "the machine was busy: most samples took over twice this time": Diagnostic("machine-busy"),
    "other runs held the cores, so it was not pinned: run one at a time": Diagnostic("not-pinned"),
    "only the entries that it computed are checked": Diagnostic("sampled-entries"),
    "it is not checked, as --no-check was given": Diagnostic("no-check"),
    "there was no time for it: raise --budget": Diagnostic("over-budget"),
    "it compiled again while being timed, so it has no steady time: define what is compiled once, "
    "outside the function, and keep shapes and static values fixed": Diagnostic("compiled-again"),
}
_STARVED = re.compile(
    r"it had (\d+)% of a core: it waits for something, or it was starved of CPU by a busy machine"
)
_UNCHECKED = "it is not checked, as "


def upgraded(line: dict[str, Any]) -> dict[str, Any]:
    """Its words are kept. A line of today's form is returned as it is."""
    if line["kind"] == "run" and "surface" not in line:
        is_from_python = line.get("command", [])[:1] == ["python"]
        return line | {"surface": "python" if is_from_python else "command"}
    if line["kind"] in ("cell", "comparison", "step") and not line.get("diagnostics"):
        reasons = [line["reason"]] if line.get("reason") else []
        sentences = [*reasons, *line.get("notes", [])]
        return line | {"diagnostics": [_recognised(each).to_json() for each in sentences]}
    return line


def _recognised(sentence: str) -> Diagnostic:
    if sentence in _SENTENCES:
        return _SENTENCES[sentence]
    if starved := _STARVED.fullmatch(sentence):
        return Diagnostic("starved", cpu_share=int(starved[1]) / 100)
    if sentence.startswith(_UNCHECKED):
        return Diagnostic("unchecked", cause=quoted(sentence.removeprefix(_UNCHECKED)))
    return quoted(sentence)
