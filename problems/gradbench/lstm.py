"""ADBench's LSTM, whose weight matrices are diagonal. It predicts the next character's bits."""

from numpy.random import Generator

from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import require_at_least
from gradmark.problems.types import Array, Namespace


def inputs(rng: Generator, layers: int = 2, length: int = 1024, bits: int = 14) -> Inputs:
    require_at_least(1, layers=layers, bits=bits)
    require_at_least(2, length=length)
    return {
        "gates": rng.random((layers, 2, 4, bits)),  # each layer's weights and biases, by gate
        "ends": rng.random((3, bits)),  # the input's weights, and the output's weights and biases
        "state": rng.random((layers, 2, bits)),  # each layer's first hidden state and cell
        "sequence": rng.integers(2, size=(length, bits)).astype(float),
    }


def _layer(xp: Namespace, gates: Array, state: Array, x: Array) -> Array:
    """Its hidden state after each row of `x`."""
    # They are copied, because torch.compile's scan refuses arrays that share memory.
    w_forget, w_in, w_out, w_change = (1 * each for each in xp.unstack(gates[0]))
    b_forget, b_in, b_out, b_change = (1 * each for each in xp.unstack(gates[1]))

    def step(carry: tuple[Array, Array], opened: tuple[Array, Array]) -> tuple[Array, Array]:
        (hidden, cell), (forget, out) = carry, opened
        change = xp.expit(hidden * w_in + b_in) * xp.tanh(hidden * w_change + b_change)
        cell = cell * forget + change
        hidden = out * xp.tanh(cell)
        return (hidden, cell), hidden

    # These two gates see only the layer's input, so they need no loop.
    opened = xp.expit(x * w_forget + b_forget), xp.expit(x * w_out + b_out)
    return xp.scan(step, (state[0], state[1]), opened)[1]


@problem(
    inputs,
    wrt=("gates", "ends"),
    sizes={"tiny": {"length": 5, "bits": 3}, "large": {"layers": 6, "length": 8192}},
)
def lstm(xp: Namespace, gates: Array, ends: Array, state: Array, sequence: Array) -> Array:
    """The cross-entropy of a recurrent network's predictions, for its weights."""
    x = sequence[:-1] * ends[0]
    for layer in range(len(gates)):
        x = _layer(xp, gates[layer], state[layer], x)
    scores = x * ends[1] + ends[2]
    normaliser = xp.log(xp.sum(xp.exp(scores), axis=1, keepdims=True) + 2)  # ADBench adds the 2
    return xp.mean(sequence[1:] * (normaliser - scores))
