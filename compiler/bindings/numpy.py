"""A loop program as a function of NumPy's arrays."""

from collections.abc import Sequence

import numpy as np

from gradmark.compiler.loops.program import Program, complaints
from gradmark.compiler.runtime.launching import Kernel, Port
from gradmark.compiler.targets.machine_code import builder_of


def bind(program: Program, paths: Sequence[str]) -> Kernel:
    """Call the result with the inputs, for the list of the outputs. Errors name them by `paths`."""
    inputs = zip(paths, program.inputs, strict=True)
    constants = zip(program.constants, program.main.parameters[len(paths) :], strict=False)
    scalars = program.main.parameters[len(program.main.parameters) - len(program.scalars) :]
    return Kernel(
        builder_of(program),
        [Port(path, each.array.dtype, each.shape) for path, each in inputs],
        [np.asarray(array, parameter.dtype) for array, parameter in constants],
        [Port(each.array.name, each.array.dtype, each.shape) for each in program.outputs],
        [(each.dtype, formula) for each, formula in zip(scalars, program.scalars, strict=True)],
        program.requirements,
        complaints(program),
        program.may_contract,
    )
