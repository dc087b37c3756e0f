"""A JAX function's residuals, and its checkpoints."""

import sys
from collections.abc import Iterator
from typing import Any, final

import jax

from gradmark.backends.inspection import Held, Inspector, computed_outputs

_MODULES = ("flax.linen", "flax.nnx", "equinox")


@final
class JaxInspector(Inspector):
    compiles_in_captured_arrays = True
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

    def saved(self) -> Iterator[Held]:
        def pull_back(variables: Any, constants: Any) -> Any:
            """As a tree, whose leaves are what it keeps."""
            return jax.vjp(lambda moved: self.f(moved, constants), variables)[1]

        return computed_outputs(self.read(pull_back))

    def is_module(self, value: Any) -> bool:
        return any(isinstance(value, it.Module) for it in map(sys.modules.get, _MODULES) if it)

    def checkpointing(self, owner: Any, keeps_products: bool) -> tuple[str, str]:
        policy = self.keeping_products if keeps_products else ""
        for name in _MODULES[:2]:
            if owner and (flax := sys.modules.get(name)) and issubclass(owner, flax.Module):
                return f"{name}, jax", f"{name}.remat(plain{policy})"
        call = f"jax.checkpoint(lambda: plain(*args, **kwargs){policy})()"
        return "jax", f"lambda *args, **kwargs: {call}"
