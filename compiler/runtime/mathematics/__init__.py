"""Functions of a number or of a vector. `lookup.py` finds one by its operation's name.

A function gives the same bits wherever it is called, and at any number of lanes. `accuracy.py`
says how near they are to the truth.
"""

# Each imports only those before it, so that `bench derive` can paste them in this order.
MODULES = (
    "arithmetic",
    "calling",
    "polynomials",
    "coefficients",
    "exponentials",
    "logarithms",
    "powers",
    "trigonometry",
    "error_functions",
    "gamma_functions",
    "lookup",
)
