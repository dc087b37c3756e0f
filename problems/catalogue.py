"""The built-in problems, by name."""

_OWN = ("trimap", "gemm", "contraction", "embedding", "nested", "mixture", "gmm", "ode")
_GRADBENCH = ("lse", "llsq", "lstm", "kmeans", "ba", "ht", "det", "particle", "saddle", "an_ode")

# What `--problem` takes for several of them.
SUITES = {"all": _OWN, "gradbench": (*_GRADBENCH, "gmm")}
# Each one's module, and the packages beside this file that hold them.
BUILT_IN = {
    **{name: f"gradmark.problems.{name}" for name in (*_OWN, "brusselator", "kalman", "hmm")},
    **{name: f"gradmark.problems.gradbench.{name}" for name in _GRADBENCH},
}
PACKAGES = frozenset(module.split(".")[2] for module in BUILT_IN.values())
