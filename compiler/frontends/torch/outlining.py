"""Makes calls of the parts of a trace that a translation keeps whole: rules, and checkpoints.

PyTorch runs both in line with the rest, so each is known by the tensors that were made meanwhile.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gradmark.compiler.arrays import rules, subprograms
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.subprograms import Subprogram
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.frontends.torch.custom_functions import Use


def with_rule(
    use: Use, seeds: Mapping[int, Tensor], pulled: Sequence[tuple[Tensor, Tensor]]
) -> list[Tensor]:
    """The results at the positions of `seeds`, which are the placeholders of their cotangents.

    `pulled` pairs each cotangent that `backward` has made of those with its owner.
    """
    values = [use.stand_ins[at].args[0] for at in seeds]
    if not pulled:
        return values
    cotangents, owners = [each for each, _ in pulled], [owner for _, owner in pulled]
    residuals = _residuals(use, cotangents, {*seeds.values()})
    stand_ins, owned = {*use.stand_ins.values()}, {*owners}
    saved = [x.args[0] if x in stand_ins else x for x in residuals]
    read = subprograms.inputs_of([*values, *saved], lambda x: x.serial < use.span.start)
    others = [x for x in read if x not in owned]

    operands = [*owners, *map(rules.held, others)]
    parameters = subprograms.parameters_for(operands)
    results = _copied([*values, *saved], [*owners, *others], parameters)
    given = [*residuals, *seeds.values()]
    of_backward = [subprograms.parameter(x.shape, x.dtype) for x in given]
    rule = subprograms.WithRule(
        use.name,
        Subprogram(parameters, results[: len(values)]),
        Subprogram(parameters, results),
        Subprogram(of_backward, _copied(cotangents, given, of_backward)),
        moving=tuple(range(len(owners))),
        highest_order=1,
    )
    # In a second derivative, PyTorch follows the arguments and results that were saved. It loses
    # track of any other value.
    if {*saved} <= owned | {*values} | {x for x in others if not x.moves}:
        rule = _at_second_order(rule)
    return subprograms.called(rule, operands)


def _at_second_order(rule: subprograms.WithRule) -> subprograms.WithRule:
    """Its forward pass gets its results by the rule too, since that pass is differentiated."""
    parameters, values = rule.value.parameters, rule.value.results
    inner = subprograms.called(replace(rule, highest_order=2), parameters)
    by_rule = dict(zip(values, inner, strict=True))
    residuals = rule.forward.results[len(values) :]
    saved = [x if x.op == "placeholder" else by_rule[x] for x in residuals]
    return replace(rule, forward=Subprogram(parameters, [*inner, *saved]), highest_order=2)


def _residuals(use: Use, cotangents: Sequence[Tensor], seeds: set[Tensor]) -> list[Tensor]:
    """What `backward` reads of all that there was when `forward` returned."""

    def is_saved(x: Tensor) -> bool:
        return x.serial < use.span.stop and x.op != "stop_gradient"

    for x in in_order(cotangents, lambda it: () if is_saved(it) else it.args):
        is_later_rule = x.op == "ruled" and not is_saved(x)
        if is_later_rule or (x.op == "placeholder" and x not in seeds):
            rules.refuse(use.name, "which reads what another rule gives", x)
    return subprograms.inputs_of(cotangents, is_saved)


def _copied(
    results: Sequence[Tensor], inputs: Sequence[Tensor], parameters: Sequence[Tensor]
) -> list[Tensor]:
    """Both halves of a rule were traced with no gradient, which a second derivative needs."""
    replacements = dict(zip(inputs, parameters, strict=True))
    return subprograms.copied(results, replacements, lambda x: x.op == "stop_gradient")


def renewed(spans: Sequence[range], made: Mapping[Tensor, Tensor]) -> list[range]:
    """The spans of serials, after the tensors were made again in their order."""
    new = {old.serial: x.serial for old, x in made.items()}
    by_span = ([new[serial] for serial in span if serial in new] for span in spans)
    return [range(min(serials), max(serials) + 1) for serials in by_span if serials]


def with_checkpoints(outputs: Sequence[Tensor], spans: Sequence[range]) -> list[Tensor]:
    """Each span has the serials of the tensors that one `checkpoint` has made."""
    by_serial = {x.serial: x for x in in_order(outputs)}
    parts = [{by_serial[serial] for serial in span if serial in by_serial} for span in spans]
    part_of = {x: at for at, part in enumerate(parts) for x in part if x.moves}
    read_outside = [dict[Tensor, None]() for _ in parts]
    for user, operands in [*((x, x.args) for x in by_serial.values()), (None, outputs)]:
        for x in operands:
            if x in part_of and user not in parts[part_of[x]]:
                read_outside[part_of[x]][x] = None

    made: dict[Tensor, Tensor] = {}
    for part, results in zip(parts, read_outside, strict=True):
        if results:
            made.update(zip(results, _checkpointed([*results], part), strict=True))
    return subprograms.redirected(outputs, made)


def _checkpointed(results: Sequence[Tensor], part: set[Tensor]) -> list[Tensor]:
    operands = subprograms.inputs_of(results, lambda x: x not in part)
    parameters = subprograms.parameters_for(operands)
    body = subprograms.copied(results, dict(zip(operands, parameters, strict=True)))
    return subprograms.checkpointed(Subprogram(parameters, body), operands)
