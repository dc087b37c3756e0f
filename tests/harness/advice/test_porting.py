"""Advice tries the other framework, on a clock that only the user's sleeps move."""

import pytest

from gradmark.advice import experiments

PROBLEM = """
import time
import torch
import gradmark

def inputs(rng):
    return {"x": rng.normal(size=3)}

@gradmark.problem(inputs, wrt="x")
def loss(x):
    time.sleep(0.01)
    return torch.sum(x * x)
"""
OWN_VERSION = """
import jax

@loss.variant(using="jax")
def in_jax(x):
    jax.debug.callback(lambda _: time.sleep(0.007), x)
    return (x * x).sum()
"""


@pytest.fixture(autouse=True)
def only_ports(monkeypatch):
    every_change = experiments.for_cell

    def ports(*given):
        return [each for each in every_change(*given) if each.is_a_port]

    monkeypatch.setattr(experiments, "for_cell", ports)


def test_a_large_gain_is_reported_with_the_translation_that_was_timed(project, clock):
    project.write("p.py", PROBLEM)
    [advice] = project.json("advise --problem p.py --backend torch-reverse")["advice"]
    assert (advice["kind"], advice["text"]) == ("framework", "port it to JAX")
    assert advice["cell"]["backend"] == "jax-reverse" and advice["time_ratio"] < 0.5
    [path] = project.folder.glob(".gradmark/runs/*.translation.py")
    assert str(path) in advice["how"] and "xp.sum(" in path.read_text()


def test_the_users_own_version_is_tried_and_a_small_gain_is_no_advice(project, clock):
    project.write("p.py", PROBLEM, OWN_VERSION)
    found = project.json("advise --problem p.py --backend torch-reverse")
    [attempt] = found["tried"]
    assert found["advice"] == [] and attempt["cell"]["variant"] == "in_jax"
    assert attempt["outcome"].startswith("0.7× the time, which is too little")
