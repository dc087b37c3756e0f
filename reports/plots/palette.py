"""A colour for each backend, the same in every plot and table."""

import zlib

# A family keeps to one of Okabe and Ito's colour-blind-safe hues, and its backends differ in
# lightness. All show on white and on black. Marks also have a shape and a label, so colour is
# never the only cue.
_COLOURS = {
    "jax-reverse": "#0072b2",
    "jax-eager": "#56b4e9",
    "jax-forward": "#8f9be8",
    "jax-rule": "#1b9aaa",
    "torch-reverse": "#d55e00",
    "torch-compile": "#e69f00",
    "torch-forward": "#ee8866",
    "torch-rule": "#a0602a",
    "autograd-reverse": "#009e73",
    "autograd-forward": "#8fb339",
    "pytensor-reverse": "#7755cc",
    "enzyme-reverse": "#cc6677",
    "casadi-reverse": "#44aa99",
    "tensorflow-reverse": "#bb9955",
    "tensorflow-xla": "#999933",
    "numba-fused": "#d98ad0",
    "numba-rule": "#b04aa0",
    "numpy-rule": "#8a8a8a",
}
_FOR_OTHERS = ("#cc79a7", "#aa7744", "#668866", "#b3566e", "#6680b3", "#9a7fb8")
MARKERS = {"reverse": "o", "forward": "^", "rule": "s"}


def colour(backend: str) -> str:
    return _COLOURS.get(backend) or _FOR_OTHERS[_number(backend) % len(_FOR_OTHERS)]


def css_class(backend: str) -> str:
    """Safe in markup, whatever the backend is called."""
    return f"b{_number(backend):08x}"


def in_order(backends: set[str]) -> list[str]:
    return [name for name in _COLOURS if name in backends] + sorted(backends - _COLOURS.keys())


def _number(backend: str) -> int:
    return zlib.crc32(backend.encode(errors="replace"))
