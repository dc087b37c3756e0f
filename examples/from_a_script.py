"""`python examples/from_a_script.py`: the problem is defined right here, as in a notebook."""

import gradmark


@gradmark.problem(lambda rng, n=100: {"x": rng.normal(size=n)}, wrt="x")
def rosenbrock(xp, x):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


run = gradmark.run(rosenbrock, backend="autograd", params={"n": [10, 100]})
print(run)
print(run.to_frame()[["backend", "param_n", "time_s", "peak_bytes"]])
