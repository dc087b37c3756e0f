"""From what the user's code raises to a diagnostic."""

import pytest

from gradmark.diagnostics import Diagnostic
from gradmark.worker import faults


def raised(error):
    with pytest.raises(type(error)) as caught:
        raise error
    return caught.value


def test_an_exception_keeps_its_type_its_file_and_the_users_line():
    found = faults.explain(raised(FileNotFoundError(2, "No such file", "data.csv")))
    assert found.code == "exception"
    assert (found.fields["type"], found.fields["filename"]) == ("FileNotFoundError", "data.csv")
    assert found.at.source == "raise error"


def test_a_diagnostic_that_an_exception_carries_is_nested_unworded():
    cause = Diagnostic("disk-full", path="here")
    assert faults.explain(raised(OSError(cause))).find("disk-full") == cause


def test_a_long_message_keeps_its_start_and_its_last_cause():
    lines = ["backend failed", "while compiling", "frame", "KeyError: 'x'", "See https://a.b/c"]
    found = faults.explain(RuntimeError("\n".join(lines)))
    assert str(found) == "RuntimeError: backend failed while compiling … KeyError: 'x'"


def test_a_remedy_speaks_in_the_terms_of_its_surface():
    found = faults.explain(TypeError("JAX arrays are immutable"))
    assert found.find("assignment-into-array")
    assert "xp.where" in found.words("command") and "xp." not in found.words("call")


def test_a_frameworks_lack_of_memory_is_oom():
    assert faults.diagnose(RuntimeError("RESOURCE_EXHAUSTED: 9 TB")).status == "oom"


def test_a_remedy_does_not_follow_a_full_stop():
    found = faults.explain(TypeError("JAX arrays are immutable."))
    assert "immutable: an array" in str(found)


def test_a_numpy_result_on_pytorch_is_a_known_mistake():
    error = AttributeError("'numpy.float32' object has no attribute 'requires_grad'")
    assert faults.explain(error).find("numpy-on-traced-array")
