"""What builds a kernel's machine code, and runs it.

`bench derive` pastes these modules into one file. So they import only NumPy, Numba with its
llvmlite, and names from each other, and no two of them define the same name.
"""
