"""The usual mistakes in differentiated code, known by their symptoms, and the remedy for each."""

import re

from gradmark.problems.dtypes import MIXED_DTYPES

_NUMPY = (
    "NumPy cannot follow a traced array: call xp's function, or the framework's, in place of np's"
)
_BRANCH = "an `if` on a traced value cannot be compiled or batched: use xp.where(test, a, b)"
_LOOP = (
    "a `while` on a traced value cannot be compiled or batched: use "
    "xp.while_loop(cond, body, init, max_steps)"
)
_ASSIGNMENT = (
    "an array cannot be assigned into here: build a new one with xp.where, xp.scatter_add "
    "or xp.concatenate"
)
_SYMPTOMS = [
    (r"TracerBoolConversionError|data-dependent control flow", _BRANCH),
    (
        r"does not support item assignment|arrays are immutable|destination is read-only"
        r"|output array is read-only|in-place operation|inplace operation|inplace arithmetic",
        _ASSIGNMENT,
    ),
    (
        r"TracerArrayConversionError|Can't call numpy\(\)|of type (numpy\.)?ArrayBox"
        r"|Cannot access data pointer",
        _NUMPY,
    ),
    (
        r"ConcretizationTypeError|TracerIntegerConversionError|not 'ArrayBox'",
        "a traced value cannot become a Python number: keep it an array, and pass sizes as ints",
    ),
    (
        r"NonConcreteBooleanIndexError",
        "a boolean index has no fixed shape: use xp.where(mask, x, 0)",
    ),
    (
        r"'dict' object (is not callable|has no attribute '(named_)?parameters')",
        'a torch.nn.Module reaches only code with using="torch"; other code gets its parameters',
    ),
    (
        MIXED_DTYPES,
        "it mixes float32 with float64: use the --dtype that it was written for",
    ),
    (
        r"\b(BFloat16|Half)\b",
        "it mixes 16-bit floats with others, or PyTorch lacks this operation for them: use the "
        "--dtype that it was written for, or --dtype float32 --option autocast=bfloat16",
    ),
    (
        r"backward through the graph a second time|'float' object has no attribute 'requires_grad'",
        "a loss returns a tensor, and leaves backward() to gradmark; a function that takes its own "
        "gradient needs --op step",
    ),
    (
        r"expected np\.ndarray \(got Tensor\)",
        "gradmark has made this array a tensor already: use torch.as_tensor, which takes both",
    ),
    (
        r"'Xp' object is not callable",
        "xp has gone to another argument: a workload begins with (xp, value_and_grad, ...)",
    ),
    (
        r"BrokenProcessPool|PicklingError|Can't (pickle|get) local",
        "a spawned process must import the function that it runs: define it at the top of a file",
    ),
    (
        r"ModuleNotFoundError",
        "install it into this environment, or put it beside the problem's file",
    ),
    (r"^(SyntaxError|IndentationError|TabError)", "fix that line"),
]


def remedy(error: BaseException, where: str, traced: bool = False) -> str | None:
    """`where` quotes the user's line; `traced` says that an AD backend was running it."""
    symptom = f"{type(error).__name__}: {error}"
    for pattern, advice in _SYMPTOMS:
        if re.search(pattern, symptom):
            return _LOOP if advice is _BRANCH and re.search(r": while\b", where) else advice
    return _NUMPY if traced and re.search(r"\b(np|numpy|math|scipy)\.\w", where) else None
