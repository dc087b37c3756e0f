"""A function's array program, and the pattern of a sparse Jacobian or Hessian."""

import importlib
from collections.abc import Sequence

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.sparsity.found import FoundPattern, depends_on_values
from gradmark.backends.types import Arrays
from gradmark.compiler.arrays.reading import IsConstant, NeedsNumbersError, Reading
from gradmark.diagnostics import Diagnostic, diagnostic_of
from gradmark.problems.definition import Function
from gradmark.problems.types import Array


class Reader:
    def __init__(self, front_end: str | None = None) -> None:
        """`front_end` is the compiler's module with the framework's `read`, if there is one."""
        self._front_end = front_end

    def read(
        self, f: Function, arrays: Sequence[Array], is_constant: IsConstant | None = None
    ) -> Reading | None:
        """Of `f(*arrays)`. It is None if the framework has no front end."""
        if self._front_end is None:
            return None
        reading: Reading = importlib.import_module(self._front_end).read(f, arrays, is_constant)
        return reading

    def pattern(self, one_pass: Function, seed: Array, floats: Arrays) -> FoundPattern:
        """Of `one_pass(seed, *floats)` with respect to the seed, for all values of the floats."""
        from gradmark.backends.sparsity.analysis import Analysis  # a worker may lack SciPy

        analysis = Analysis(len(seed))
        try:
            reading = self.read(one_pass, [seed, *floats], analysis.is_constant)
        except NeedsNumbersError as error:
            refusal = depends_on_values(diagnostic_of(error))
            raise refusal.with_traceback(error.__traceback__) from error.__cause__
        if reading is None:
            raise UnsupportedError(Diagnostic("no-pattern-search"))
        return analysis.pattern(reading.outputs)
