"""One region as kernels, and as a function that JAX can differentiate in reverse."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gradmark.acceleration.compiler import cached_fused
from gradmark.acceleration.jax.regions.activity import Activity
from gradmark.acceleration.jax.regions.flat import StageFunction
from gradmark.acceleration.jax.regions.lengths import Lengths, Shape
from gradmark.acceleration.partition import Stage
from gradmark.acceleration.parts import Part, part_of
from gradmark.compiler.bindings.jax import call
from gradmark.compiler.compiling import Generated
from gradmark.compiler.frontends.jax.reader import Pretraced


class Kernels:
    """Those that have been made for one function. Any of them serves a trace that it fits."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads
        self._generated = defaultdict[Any, list[Generated]](list)
        self._lock = threading.RLock()

    def generate(
        self, f: StageFunction, variables: int, arrays: Sequence[Any], dtype: str, is_free: bool
    ) -> Generated:
        """Unless it `is_free`, lengths are compiled in."""
        kinds = tuple(it.dtype for it in arrays)

        def jaxpr_at(shapes: Sequence[Shape]) -> Any:
            return jax.make_jaxpr(f)(*map(jax.ShapeDtypeStruct, shapes, kinds))

        # A new one each time, as the same shapes may come with another trace.
        fused = cached_fused(Pretraced(jaxpr_at), variables, dtype, "jax", is_free)
        with self._lock:
            fused.generated = self._generated[variables, dtype, kinds]
            return fused.generate(arrays)


class Region:
    """Call it with the inputs of its `stage`, for the outputs. The active ones of each are first.

    A kernel takes the inputs, any cotangents, and the rulers. If the only active output is a
    scalar, the forward kernel also gives its gradient, and there is no reverse kernel.
    """

    def __init__(
        self, stage: Stage, activity: Activity, lengths: Lengths, kernels: Kernels
    ) -> None:
        self.stage = replace(
            stage,
            inputs=sorted(stage.inputs, key=lambda value: value not in activity.inputs),
            outputs=sorted(stage.outputs, key=lambda value: value not in activity.outputs),
        )
        self.variables, self.seeds = len(activity.inputs), len(activity.outputs)
        self.threads, self._lengths = kernels.threads, lengths
        inputs = lengths.flat.avals(self.stage.inputs)
        self._outputs = outputs = lengths.flat.avals(self.stage.outputs)
        is_double = any(it.dtype == np.float64 for it in [*inputs, *outputs])
        dtype, rulers = "float64" if is_double else "float32", lengths.rulers

        def generate(f: StageFunction, variables: int, arrays: Sequence[Any]) -> Generated:
            return kernels.generate(f, variables, [*arrays, *rulers], dtype, bool(rulers))

        is_a_term = self.seeds == 1 and outputs[0].shape == ()
        self._forward = generate(self._traced, self.variables if is_a_term else 0, inputs)
        self._reverse = None
        if self.variables and self.seeds and not is_a_term:
            arrays = [*inputs, *outputs[: self.seeds]]
            self._reverse = generate(self._weighted_sum, self.variables, arrays)

    @property
    def keys(self) -> list[str]:
        return [each.key for each in (self._forward, self._reverse) if each]

    @property
    def part(self) -> Part:
        return part_of(self._forward.trace.outputs)

    def _traced(self, *arrays: Any) -> list[Any]:
        flat = self._lengths.flat_at(arrays[len(arrays) - len(self._lengths.rulers) :])
        inputs = arrays[: len(self.stage.inputs)]
        _require_shapes(inputs, flat.avals(self.stage.inputs))
        return flat.function_of(self.stage)(*inputs)

    def _weighted_sum(self, *arrays: Any) -> list[Any]:
        """Its gradient is what the cotangents pull back to."""
        outputs = self._traced(*arrays)[: self.seeds]
        cotangents = arrays[len(self.stage.inputs) :][: self.seeds]
        _require_shapes(cotangents, outputs)
        terms = [jnp.sum(x * weight) for x, weight in zip(outputs, cotangents, strict=True)]
        return [_for_its_gradient(sum(terms))]

    def __call__(self, *inputs: Any) -> list[Any]:
        rule = jax.custom_vjp(lambda *arrays: self._with_residuals(*arrays)[0])
        rule.defvjp(self._with_residuals, self._pulled_back)
        outputs = rule(*inputs[: self.variables], *jax.lax.stop_gradient(inputs[self.variables :]))
        return [*outputs[: self.seeds], *jax.lax.stop_gradient(outputs[self.seeds :])]

    def _with_residuals(self, *inputs: Any) -> tuple[list[Any], Any]:
        results = self._call(self._forward, inputs)
        outputs = [x.astype(it.dtype) for x, it in zip(results, self._outputs, strict=False)]
        return outputs, (inputs, results[len(outputs) :])

    def _pulled_back(self, residuals: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
        inputs, slopes = residuals
        if self._reverse:
            _, *gradients = self._call(self._reverse, [*inputs, *cotangents[: self.seeds]])
        else:
            gradients = [cotangents[0] * slope for slope in slopes]
        active = [it.astype(x.dtype) for it, x in zip(gradients, inputs, strict=False)]
        return (*active, *(None for _ in inputs[len(active) :]))

    def _call(self, generated: Generated, arrays: Sequence[Any]) -> list[Any]:
        return call(generated.kernel, [*arrays, *self._lengths.rulers], self.threads)


@jax.custom_jvp
def _for_its_gradient(total: Any) -> Any:
    """Zero, with the gradient of the total, which then need not be computed."""
    return jnp.zeros_like(total)


_for_its_gradient.defjvps(lambda tangent, *_: tangent)


def _require_shapes(arrays: Sequence[Any], expected: Sequence[Any]) -> None:
    """The compiler tries lengths that do not go together, and learns so from an error."""
    if [x.shape for x in arrays] != [x.shape for x in expected]:
        raise ValueError("the region has other shapes at these lengths")
