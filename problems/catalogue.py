"""The built-in problems, by name. Each is the package of that name beside this file."""

# What `--problem` takes for several of them.
SUITES = {"all": ("trimap", "gemm", "contraction", "embedding", "nested", "mixture", "gmm", "ode")}
BUILT_IN = (*SUITES["all"], "brusselator")
