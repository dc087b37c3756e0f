"""The built-in problems, by name. Each is the package of that name beside this file."""

BUILT_IN = ("trimap", "gemm", "contraction", "embedding", "nested", "mixture", "gmm", "ode")
