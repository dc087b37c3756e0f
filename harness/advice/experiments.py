"""The changes that are worth trying on a cell. Each is a change to its identity alone."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gradmark.advice import threads
from gradmark.backends.catalogue import BACKENDS, GENERATOR, TRANSLATED
from gradmark.backends.environments.installed import is_installed
from gradmark.backends.traits import Backend
from gradmark.plan import implementations, options, refusals
from gradmark.plan.planning import PlannedCell
from gradmark.problems.operators import BATCHINGS, ORDERS
from gradmark.processes.machine import has_fast_bfloat16
from gradmark.reports.text.labels import counted
from gradmark.results.record.cell import MEASURED, Cell
from gradmark.results.record.details import Rewrite

MIN_SAVED_BYTES = 1 << 20
MAX_FORWARD_INPUTS = 32  # for a gradient
MAX_DENSITY = 0.25  # of a matrix that colouring may help
CHUNK_FACTOR = 8
TOGETHER = " + "  # between the words for several changes, which have commas and "and" of their own
# One of each pair would take the other's place.
_CLASHES = [
    ("fuse", "checkpoint"),
    ("fuse", "compile"),
    ("fuse", "mode"),
    ("variant", "rewrite"),
    ("variant", "checkpoint"),
    ("mode", "checkpoint"),
    ("sparse", "chunk"),
]


@dataclass(frozen=True)
class Experiment:
    kind: str
    text: str
    fields: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    params: Mapping[str, Any] = field(default_factory=dict)
    parts: tuple["Experiment", ...] = ()  # if it is several together
    rules: tuple[Rewrite, ...] = ()  # of a rewrite
    is_long_shot: bool = False  # it may well take minutes, so the others go first

    @property
    def changes_precision(self) -> bool:
        return any(each.kind == "precision" for each in (self, *self.parts))

    @property
    def is_a_port(self) -> bool:
        return self.kind == "framework"

    @property
    def is_exact(self) -> bool:
        rules = [rule for each in (self, *self.parts) for rule in each.rules]
        return not self.changes_precision and all(rule.keeps_accuracy for rule in rules)

    def is_same_as(self, other: "Experiment") -> bool:
        ours, theirs = ((it.fields, it.options, it.params) for it in (self, other))
        return ours == theirs

    def applied_to(self, original: PlannedCell) -> PlannedCell:
        it = replace(original.identity, **self.fields)
        ways = {**it.options, **self.options}
        backend = BACKENDS[it.backend]
        allowed = options.ways(backend, it.op, {name: [value] for name, value in ways.items()})
        it = replace(it, options=(allowed or [ways])[0], params={**it.params, **self.params})
        return replace(original, identity=it, notes=())


def for_cell(original: PlannedCell, seen: Cell) -> list[Experiment]:
    """All but the rewrites. `seen` is one call of the original, as far as it came."""
    return [
        *_modes(original, seen),
        *_sparse(original, seen),
        *_fusing(original),
        *_checkpoints(original, seen),
        *_variants(original),
        *_compiling(original),
        *_chunks(original, seen),
        *_precisions(original),
        *_threads(original),
        *_porting(original),
    ]


def combined(best_first: Sequence[Experiment]) -> Experiment | None:
    """Of those that change different things."""
    parts: list[Experiment] = []
    for each in best_first:
        if each.is_a_port:  # the other changes are to code that it would replace
            continue
        kinds = {each.kind, *(part.kind for part in parts)}
        taken = {name for part in parts for name in _changed(part)}
        clashes = any(kinds.issuperset(pair) for pair in _CLASHES)
        if not clashes and taken.isdisjoint(_changed(each)):
            parts.append(each)
    if len(parts) < 2:
        return None
    return Experiment(
        parts[0].kind,
        TOGETHER.join(part.text for part in parts),
        dict(ChainMap(*(dict(part.fields) for part in parts))),
        dict(ChainMap(*(dict(part.options) for part in parts))),
        dict(ChainMap(*(dict(part.params) for part in parts))),
        tuple(parts),
        is_long_shot=any(part.is_long_shot for part in parts),
    )


def _changed(experiment: Experiment) -> set[str]:
    names = {*experiment.fields, *experiment.options, *experiment.params}
    backend = experiment.fields.get("backend")
    if backend and not options.can_rewrite(BACKENDS[backend]):
        names.add("rewrite")  # which that backend would leave out
    return names


def _relatives(original: PlannedCell) -> list[Backend]:
    return [each for each in BACKENDS.values() if each.family == original.backend.family]


def _sparse(original: PlannedCell, seen: Cell) -> Iterator[Experiment]:
    """To find the pattern of a dense matrix takes very long."""
    if not original.operator.can_be_sparse or "sparse" in original.identity.options:
        return
    density = seen.graph.density if seen.graph else None
    if density is None or density <= MAX_DENSITY:
        is_a_guess = density is None and seen.status in MEASURED
        text = "colour it as a sparse matrix"
        yield Experiment("sparse", text, options={"sparse": True}, is_long_shot=is_a_guess)


def _modes(original: PlannedCell, seen: Cell) -> Iterator[Experiment]:
    it, backend, graph = original.identity, original.backend, seen.graph
    if original.operator.order == 2:
        for order in ORDERS:
            is_new = order != it.options.get("order")
            if is_new and options.ways(backend, it.op, {"order": [order]}):
                yield Experiment("mode", f"take it {order}", options={"order": order})
        return
    other = "forward" if backend.mode == "reverse" else "reverse"
    twins = [each for each in _relatives(original) if each.mode == other]
    twins.sort(key=lambda each: each.compiled != backend.compiled)
    if not twins or refusals.of_operator(twins[0], it.op, {}) or it.op == "value":
        return
    if other == "forward" and it.op != "jvp":
        outputs = graph.outputs if graph and it.op == "jacobian" else 0
        if graph and graph.inputs > max(MAX_FORWARD_INPUTS, 2 * outputs):
            return
    yield Experiment("mode", f"use {other} mode", {"backend": twins[0].name})


def _checkpoints(original: PlannedCell, seen: Cell) -> Iterator[Experiment]:
    it = original.identity
    if not options.can_checkpoint(original.backend, it.op) or "checkpoint" in it.options:
        return
    if seen.peak_bytes is not None and seen.peak_bytes < MIN_SAVED_BYTES:
        return
    parts = {"scan": "the scan's body", "blocks": "the repeated block"}
    for part, title in (seen.graph.checkpoints if seen.graph else parts).items():
        text = f"checkpoint {title}"
        yield Experiment("checkpoint", text, options={"checkpoint": part})
        has_products = any("dot" in row.name for row in seen.profile)
        if original.backend.family.has_checkpoint_policies and has_products:
            yield Experiment(
                "checkpoint",
                f"{text}, but keep its products",
                options={"checkpoint": f"{part}-dots"},
            )


def _compiling(original: PlannedCell) -> Iterator[Experiment]:
    it, backend = original.identity, original.backend
    if (
        backend.can_be_dynamic
        and original.operator.is_workload
        and it.options.get("dynamic") is not True
    ):
        yield Experiment("compile", "compile for dynamic shapes", options={"dynamic": True})
    others = _relatives(original)
    if not any(each.compiled for each in others) and not original.is_native:
        others = [each for each in BACKENDS.values() if is_installed(each.family)]
    compilers = [each for each in others if each.compiled and each.mode == backend.mode]
    if compilers and not backend.compiled and not compilers[0].operators:
        is_own = compilers[0].family == backend.family
        text = "compile it" if is_own else f"compile it with {compilers[0].name}"
        dynamic = {"dynamic": "auto"} if original.operator.is_workload else {}
        fields, is_slow = {"backend": compilers[0].name}, compilers[0].slow_start
        yield Experiment("compile", text, fields, dynamic, is_long_shot=is_slow)


def _fusing(original: PlannedCell) -> Iterator[Experiment]:
    it, fused = original.identity, BACKENDS[GENERATOR]
    fits = it.device in fused.family.devices and it.dtype in fused.family.dtypes
    if not fits or it.backend == GENERATOR or "accelerate" in it.options:
        return
    if options.can_accelerate(original.backend, it.op):
        yield Experiment("fuse", "use gradmark.accelerate", options={"accelerate": True})
    elif original.operator.called == "gradient" and fused.runs(original.using):
        yield Experiment("fuse", "generate a fused kernel", {"backend": GENERATOR})


def _porting(original: PlannedCell) -> Iterator[Experiment]:
    """To the other framework's usual backend: by the user's own version, or by a translation."""
    it, problem = original.identity, original.problem
    if original.using not in TRANSLATED or refusals.of_translation(it.op, it.dtype):
        return
    if not all(options.CELL_OPTIONS[name].is_for_translations for name in it.options):
        return
    [other] = (name for name in TRANSLATED if name != original.using)
    mode = original.backend.mode
    backend = next(b for b in BACKENDS.values() if (b.family.name, b.mode) == (other, mode))
    if not is_installed(backend.family):
        return
    own = implementations.runnable(problem, backend, it.op, it.device)
    variant = next((each.name for each in own if each.kind == "variant"), it.variant)
    fields = {"backend": backend.name, "variant": variant}
    yield Experiment("framework", f"port it to {TRANSLATED[other]}", fields)


def _variants(original: PlannedCell) -> Iterator[Experiment]:
    it, problem = original.identity, original.problem
    for name in problem.choices:
        described = problem.parameters[name]
        known = described.allowed or [
            *(size[name] for size in problem.sizes.values() if name in size),
            described.default,
        ]
        if described.type == "bool":
            known = [False, True]
        for value in dict.fromkeys(known):
            if value != it.params[name]:
                yield Experiment("variant", f"use {name}={value}", params={name: value})
    for each in problem.implementations:
        if each.kind == "variant" and each.name != it.variant and original.backend.runs(each.using):
            yield Experiment("variant", f"use the variant {each.name}", {"variant": each.name})


def _precisions(original: PlannedCell) -> Iterator[Experiment]:
    it, family = original.identity, original.backend.family
    if it.dtype == "float64":
        yield Experiment("precision", "use float32", {"dtype": "float32"})
    elif it.dtype == "float32" and (it.device == "cuda" or has_fast_bfloat16()):
        if family.can_autocast and "autocast" not in it.options:
            yield Experiment("precision", "autocast to bfloat16", options={"autocast": "bfloat16"})
        elif not family.can_autocast and "bfloat16" in family.dtypes:
            yield Experiment("precision", "use bfloat16", {"dtype": "bfloat16"})


def _chunks(original: PlannedCell, seen: Cell) -> Iterator[Experiment]:
    it = original.identity
    if original.operator.is_per_example:
        for way in BATCHINGS:
            is_new = way != it.options.get("batching")
            if is_new and options.ways(original.backend, it.op, {"batching": [way]}):
                yield Experiment("chunk", f"batch the examples by {way}", options={"batching": way})
    elif original.operator.is_matrix and original.backend.family.can_batch:
        chunk = seen.chunk or it.options.get("chunk") or CHUNK_FACTOR**2
        sizes = [max(1, chunk // CHUNK_FACTOR)] if chunk > 1 else []
        if seen.chunk:  # otherwise all passes are taken at once already
            sizes.append(chunk * CHUNK_FACTOR)
        for size in sizes:
            yield Experiment("chunk", f"make {size:,} passes at a time", options={"chunk": size})


def _threads(original: PlannedCell) -> Iterator[Experiment]:
    """Fewer, as a small call may lose more than it gains by them; more if they are limited."""
    it, family = original.identity, original.backend.family
    if it.device != "cpu" or not original.selection.env.keys().isdisjoint(family.threads.variables):
        return  # such a variable would overrule the change
    counts = [max(it.threads, threads.by_default(family)), 1, max(1, it.threads // 4)]
    for count in dict.fromkeys(counts):
        if count != it.threads:
            text = f"use {counted(count, 'thread', 'threads')}"
            yield Experiment("threads", text, {"threads": count})
