"""From an LLVM module to object code for this processor, and from that to a function's address.

Object code holds no address of this process's, so another process can load it.
"""

import ctypes
import importlib
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import binding

from gradmark.compiler.runtime.allocating import RESIZE
from gradmark.compiler.runtime.building import ENTRY
from gradmark.compiler.runtime.heap import FREE_KEPT, heap_module
from gradmark.compiler.runtime.linear_algebra import FROM_SCIPY

_library_numbers = itertools.count()


def _target_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(*processor(), opt=2, reloc="pic", codemodel="small")


@cache
def processor() -> tuple[str, str]:
    """Its name and its features, on which object code depends."""
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system
        features = ""
    return binding.get_host_cpu_name(), features


def object_code_of(module: Any) -> bytes:
    machine = _target_machine()
    with _optimised(module, machine) as optimised:
        return bytes(machine.emit_object(optimised))


def assembly_of(module: Any) -> str:
    machine = _target_machine()
    with _optimised(module, machine) as optimised:
        return str(machine.emit_assembly(optimised))


@contextmanager
def _optimised(module: Any, machine: Any) -> Iterator[Any]:
    """Only a few passes: the compiler has already shared, hoisted and vectorised."""
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    with binding.create_context() as context, binding.parse_assembly(str(module), context) as it:
        passes = binding.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_aggressive_dce_pass()
        passes.add_simplify_cfg_pass()
        passes.run(it, binding.create_pass_builder(machine, binding.PipelineTuningOptions(1)))
        yield it


class NativeFunction:
    """Object code in memory. The address of its function holds for as long as this is kept."""

    def __init__(self, code: bytes, name: str = ENTRY, *others: str) -> None:
        library = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol in ("PyMem_RawMalloc", "PyMem_RawFree"):
            library.import_symbol(
                symbol, ctypes.cast(ctypes.pythonapi[symbol], ctypes.c_void_p).value
            )
        for routine in {*re.findall(f"{FROM_SCIPY}([a-z]+)".encode(), code)}:
            library.import_symbol(FROM_SCIPY + routine.decode(), _scipy_routine(routine.decode()))
        if name != RESIZE and RESIZE.encode() in code:
            self._heap = _heap()
            library.import_symbol(RESIZE, self._heap.address)
        for exported in (name, *others):
            library.export_symbol(exported)
        self._library = library.link(_linker(), str(next(_library_numbers)))
        self.address: int = self.address_of(name)

    def address_of(self, name: str) -> int:
        return int(self._library[name])


@cache
def _heap() -> NativeFunction:
    return NativeFunction(object_code_of(heap_module()), RESIZE, FREE_KEPT)


def free_kept_memory() -> None:
    """Hands back the blocks that kernels keep between calls."""
    ctypes.CFUNCTYPE(None, ctypes.c_int64)(_heap().address_of(FREE_KEPT))(0)


@cache
def _linker() -> Any:
    """JITLink keeps code beside its constants, as the small code model needs."""
    return binding.create_lljit_compiler(_target_machine(), use_jit_link=True)


def _scipy_routine(name: str) -> int:
    library = "lapack" if name.endswith("trf") else "blas"
    capsule = importlib.import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature))
