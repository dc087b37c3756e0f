"""Whether a result is right: finite differences of the problem itself, in float64.

A check is an ordered list of probes, as `findings.py` describes. There are three kinds:
`cell/probes/` for the course of a cell's check, `derivative/probes/` for one of its results, and
`step/probes/` for the result of a training step. Nothing here reads a clock.

The driver imports `cell/` and the modules that those import, so they need no NumPy.
"""
