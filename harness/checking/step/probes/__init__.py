"""How a step's result is judged. Each probe's subject is a `step.subject.NewState`."""

from gradmark.checking.step.probes import (
    drift,
    finite_state,
    gradient,
    in_float64,
    lost_update,
    unseen_gradients,
    updates,
)

STEP = [
    gradient.probe,
    unseen_gradients.probe,
    in_float64.probe,
    finite_state.probe,
    drift.probe,
    updates.probe,
    lost_update.probe,
]
STATE_ALONE = [finite_state.probe, updates.probe]  # what `in_float64` asks for
