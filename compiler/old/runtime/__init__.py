"""What a generated kernel calls. `bench derive` copies these modules into the file that it writes,
so they import only NumPy, Numba with its llvmlite, and each other."""

MODULES = ("vectors", "memory", "gathering", "elementwise", "launching")
FOR_A_FILE = (*MODULES, "inputs")
