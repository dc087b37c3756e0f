"""What the user's function returns, and the outputs that a program must compute for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from gradmark.acceleration.torch import trees
from gradmark.acceleration.torch.links import Links, links_among
from gradmark.compiler.arrays.refusals import refuse


@dataclass(frozen=True)
class Result:
    """The outputs are the tensors that the call makes and returns, each once, the loss first."""

    form: trees.Form
    outputs: Sequence[int]  # their positions among its tensors
    origins: Sequence[int]  # of each of its tensors, among the inputs and then the outputs
    has_a_loss: bool  # a scalar that requires a gradient
    links: Links | None

    def outputs_of(self, returned: Any) -> list[Tensor]:
        tensors = trees.tensors_of(returned)
        return [tensors[at] for at in self.outputs]

    def rebuilt(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Any:
        if self.form is trees.TENSOR:
            return outputs[0]
        known = [*inputs, *outputs]
        return trees.rebuild(self.form, (known[at] for at in self.origins), iter(()))


def result_of(returned: Any, inputs: Sequence[Tensor]) -> Result:
    leaves = trees.Leaves()
    form, tensors = leaves.flatten(returned), leaves.tensors
    if leaves.objects:
        refuse(f"a result that holds a {type(leaves.objects[0]).__name__}")
    given = {*map(id, inputs)}
    made = {id(each): at for at, each in enumerate(tensors) if id(each) not in given}
    if not made:
        refuse("a result that holds no new tensor")
    positions = [*made.values()]
    losses = [at for at in positions if tensors[at].requires_grad and tensors[at].numel() == 1]
    positions = [*dict.fromkeys([*losses[:1], *positions])]
    outputs = [tensors[at] for at in positions]
    origins = {id(each): at for at, each in enumerate([*inputs, *outputs])}
    return Result(
        form,
        outputs=positions,
        origins=[origins[id(each)] for each in tensors],
        has_a_loss=bool(losses),
        links=links_among(outputs),
    )
