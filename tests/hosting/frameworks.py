"""The global state of each framework, which an adapter or the user's code changes."""

import pkgutil
import sys
from collections import defaultdict
from importlib.machinery import PathFinder

from hosting.python_state import Namespace, Setting, attribute, replaced

NAMESPACES = {  # all in which an adapter patches something
    "jax": [
        *("jax", "jax._src.api", "jax.lax", "jax.lax:convert_element_type_p", "jax.random"),
        *("jax:custom_vjp", "jax:custom_jvp"),
    ],
    "optax": ["optax._src.utils"],
    "torch": ["torch", "torch:Tensor", "torch.autograd:Function"],
    "numba": [],
}
CACHE_KEY = "jax_xla_profile_version"  # it means nothing on a CPU, but is in every cache's key


def state_of(name, worker):
    namespaces = [Namespace(pkgutil.resolve_name(each)) for each in NAMESPACES[name]]
    settings = {"jax": _of_jax, "torch": _of_torch, "numba": _of_numba}.get(name)
    return [*settings(sys.modules[name], worker), *namespaces] if settings else namespaces


def _of_jax(jax, worker):
    def configure(wanted):
        present = jax.config.values
        for name, value in wanted.items():
            if present[name] != value:
                jax.config.update(name, value)

    def clear_caches():
        """For this worker alone, or another would compile again while it is timed."""
        jax.config.update(CACHE_KEY, worker.new_cache_key())

    own = {"jax_enable_x64": False}
    return [
        Setting(
            lambda: jax.config.values,
            configure,
            lambda hosts: hosts | own | {CACHE_KEY: worker.cache_key},
        ),
        replaced(jax._src.monitoring, "_event_time_span_listeners", []),
        replaced(jax, "clear_caches", clear_caches),
        Namespace(sys.modules[jax.random.normal.__module__]),
    ]


def _of_torch(torch, worker):
    return [
        Setting(torch.get_default_dtype, torch.set_default_dtype, lambda _: torch.float32),
        Setting(torch.get_num_threads, torch.set_num_threads),
        Setting(torch.get_rng_state, torch.set_rng_state),
    ]


def _of_numba(numba, worker):
    return [attribute(numba.core.event, "_registered", lambda _: defaultdict(list))]


class ImportWatch:
    """A finder that calls back once a framework is imported, before anything can change it."""

    def __init__(self, on_import):
        self._on_import = on_import

    def find_spec(self, name, path=None, target=None):
        if name not in NAMESPACES or not (spec := PathFinder.find_spec(name)):
            return None
        execute = spec.loader.exec_module

        def exec_module(module):
            execute(module)
            self._on_import(name)

        spec.loader.exec_module = exec_module
        return spec

    # Or the check would take it for the user's own rule, if a backward pass imports something.
    find_spec.__code__ = find_spec.__code__.replace(co_filename="<import watch>")
