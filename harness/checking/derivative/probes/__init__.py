"""How one result is judged. Each probe's subject is a `derivative.subject.JudgedResult`."""

from gradmark.checking.derivative.probes import (
    arrays,
    entrywise,
    kinks,
    own_ad,
    own_gradient,
    own_rule,
    plateaus,
    small_outputs,
    tangent,
    value,
)

DERIVATIVE = [
    value.probe,
    entrywise.probe,
    arrays.probe,
    kinks.probe,
    own_ad.probe,
    own_rule.probe,
    plateaus.probe,
    own_gradient.probe,
    small_outputs.probe,
]
ALONG_A_TANGENT = [value.probe, tangent.probe]  # for a jvp
VALUE_ALONE = [value.probe]
