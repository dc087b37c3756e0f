"""The compiler has no front end for autograd, so a pattern comes from a trace of autograd's own."""

from typing import final

from gradmark.backends.parts.reader import Reader
from gradmark.backends.sparsity.found import FoundPattern
from gradmark.backends.types import Arrays
from gradmark.problems.definition import Function
from gradmark.problems.types import Array


@final
class AutogradReader(Reader):
    def pattern(self, one_pass: Function, seed: Array, floats: Arrays) -> FoundPattern:
        from gradmark.backends.autograd import sparsity  # a worker may lack SciPy

        return sparsity.pattern_of(one_pass, seed, floats)
