"""The course of a cell's check. Each probe's subject is a `cell.subject.CheckedCell`."""

from gradmark.checking.cell.probes import (
    compilers_draws,
    estimate,
    first_calls,
    last_call,
    nearby_inputs,
    other_inputs,
    reference_notes,
    repeated_calls,
    round_off_note,
    unconfirmed_rule,
    undecided_arrays,
    zero_derivative,
)

FIRST_CHECK = [
    compilers_draws.probe,
    first_calls.probe,
    nearby_inputs.probe,
    other_inputs.probe,
    round_off_note.probe,
    reference_notes.probe,
    unconfirmed_rule.probe,
    undecided_arrays.probe,
    estimate.probe,
    zero_derivative.probe,
]
AFTER_THE_TIMING = [repeated_calls.probe, round_off_note.probe]
AFTER_A_JOB = [last_call.probe]
