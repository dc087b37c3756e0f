"""A JAX function's structure, from its jaxpr."""

import os
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import Any, final

import jax
from jax.extend import core
from jax.extend.core import primitives

from gradmark.backends.inspection import Held, Inspector, Stack
from gradmark.backends.tracing import Frames
from gradmark.compiler.frontends.jax import jaxprs

_MODULES = ("flax.linen", "flax.nnx", "equinox")
_JAX_FOLDER = jax.__path__[0] + os.sep


@final
class JaxInspector(Inspector):
    scan_homes = (jax.lax,)
    keeping_products = ", policy=jax.checkpoint_policies.dots_with_no_batch_dims_saveable"

    def run(self) -> None:
        jax.clear_caches()
        try:
            jax.eval_shape(self._arrays_only, self.variables, self.constants)
        except jax.errors.JAXTypeError:  # it needs concrete values
            super().run()
        jax.clear_caches()

    def _arrays_only(self, *arguments: Any) -> list[Any]:
        return [it for it in jax.tree.leaves(self.f(*arguments)) if isinstance(it, jax.Array)]

    @cached_property
    def _closed(self) -> Any:
        return jax.make_jaxpr(self._arrays_only)(self.variables, self.constants)

    def operations(self) -> Iterator[Stack]:
        for closed, _ in _nested(self._closed, set()):
            for equation in jaxprs.equations(closed):
                if traceback := equation.source_info.traceback:
                    codes, places = traceback.raw_frames()
                    yield tuple(
                        (code.co_filename, traceback.code_addr2line(code, at), at)
                        for code, at in zip(codes, places, strict=True)
                    )

    def captured(self) -> Iterator[Held]:
        seen = set()
        for closed, outer in _nested(self._closed, set()):
            jaxpr, constants = jaxprs.opened(closed)
            values = dict(zip(jaxpr.constvars, constants, strict=False))
            for equation in jaxpr.eqns:
                for each in equation.invars:
                    value = each.val if isinstance(each, core.Literal) else values.get(each)
                    if value is not None and id(value) not in seen:
                        seen.add(id(value))
                        yield Held([*_frames(equation), *outer], _size(each))

    def saved(self) -> Iterator[Held]:
        def residuals(variables: Any, constants: Any) -> list[Any]:
            return jax.tree.leaves(jax.vjp(lambda moved: self.f(moved, constants), variables)[1])

        jaxpr = jax.make_jaxpr(residuals)(self.variables, self.constants).jaxpr
        return _made(jaxpr, jaxpr.outvars, [])

    def is_module(self, value: Any) -> bool:
        return any(isinstance(value, it.Module) for it in map(sys.modules.get, _MODULES) if it)

    def checkpointing(self, owner: Any, keeps_products: bool) -> tuple[str, str]:
        policy = self.keeping_products * keeps_products
        for name in _MODULES[:2]:
            if owner and (flax := sys.modules.get(name)) and issubclass(owner, flax.Module):
                return f"{name}, jax", f"{name}.remat(plain{policy})"
        call = f"jax.checkpoint(lambda: plain(*args, **kwargs){policy})()"
        return "jax", f"lambda *args, **kwargs: {call}"


def _nested(closed: Any, seen: set[int], outer: Frames = ()) -> Iterator[tuple[Any, Frames]]:
    """Each jaxpr once, with the frames of the operation that holds it."""
    if id(closed) not in seen:
        seen.add(id(closed))
        yield closed, outer
        for equation in jaxprs.equations(closed):
            for inner in jaxprs.inside(equation):
                yield from _nested(inner, seen, [*_frames(equation), *outer])


def _frames(equation: Any) -> list[tuple[str, int]]:
    traceback = equation.source_info.traceback
    return [(each.file_name, each.line_num) for each in traceback.frames] if traceback else []


def _size(variable: Any) -> int:
    return int(variable.aval.size * variable.aval.dtype.itemsize)


def _made(jaxpr: Any, wanted: list[Any], outer: Frames) -> Iterator[Held]:
    """Those of the wanted variables that it computes. A user's `jit` is looked into."""
    computed = {each for each in wanted if isinstance(each, core.Var)}
    for equation in jaxpr.eqns:
        places = [at for at, each in enumerate(equation.outvars) if each in computed]
        frames = _frames(equation) if places else []
        if places and equation.primitive is primitives.jit_p:
            inner = equation.params["jaxpr"].jaxpr
            # JAX's own functions are cached, with the lines of whoever called them first.
            if _JAX_FOLDER not in (inner.debug_info.func_src_info or ""):
                yield from _made(inner, [inner.outvars[at] for at in places], [*frames, *outer])
                continue
        for at in places:
            steps = equation.params["length"] if equation.primitive is primitives.scan_p else 1
            yield Held([*frames, *outer], _size(equation.outvars[at]), steps)
