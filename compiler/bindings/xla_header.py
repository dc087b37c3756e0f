"""The parts of XLA's foreign function interface that a handler touches, checked against jaxlib's.

jaxlib ships the interface as a C header, and only its version and its structs are read here.
"""

import re
from functools import cache
from pathlib import Path

from gradmark.compiler.errors import UnsupportedError

KNOWN_ABI_VERSIONS = [(0, minor) for minor in range(1, 7)]  # those of JAX 0.7.2 to 0.12
# Where the fields are, in bytes. The header puts XLA_FFI_ before each struct's name.
ABI_OFFSETS = {
    "CallFrame": {"extension_start": 8, "api": 16, "ctx": 24, "args": 40, "rets": 80, "attrs": 120},
    "Args": {"args": 32},
    "Rets": {"rets": 32},
    "Attrs": {"attrs": 40},
    "Buffer": {"data": 24, "rank": 32, "dims": 40},
    "ByteSpan": {"ptr": 0},
    "Metadata_Extension": {"extension_base": 0, "metadata": 24},
    "Metadata": {"api_version": 8, "traits": 32},
    "Api_Version": {"major_version": 16, "minor_version": 20},
    "Api": {"Error_Create": 48, "Error_Destroy": 64, "ThreadPool_NumThreads": 144},
    "Error_Create_Args": {"message": 16, "errc": 24},
    "Error_Destroy_Args": {"error": 16},
    "ThreadPool_NumThreads_Args": {"ctx": 16, "num_threads": 24},
}
ABI_CONSTANTS = {
    "Extension_Metadata": 1,
    "Error_Code_INVALID_ARGUMENT": 3,
    "Error_Code_RESOURCE_EXHAUSTED": 8,
}
_EIGHT_BYTE_TYPES = ("size_t", "int64_t", "TypeId")
_OTHER_JAX = "install another version of JAX, or a newer gradmark"


@cache
def checked_abi_version(include_dir: str) -> tuple[int, int]:
    """That of the header in this folder, unless a handler could misread its structs."""
    path = Path(include_dir, "xla", "ffi", "api", "c_api.h")
    try:
        header = re.sub(r"//.*", "", path.read_text("utf-8")).replace("XLA_FFI_", "")
    except OSError:
        raise UnsupportedError(f"jaxlib has no header at {path}: {_OTHER_JAX}") from None
    major, minor = _abi_constant(header, "API_MAJOR"), _abi_constant(header, "API_MINOR")
    if major is None or minor is None or (major, minor) not in KNOWN_ABI_VERSIONS:
        raise UnsupportedError(
            f"gradmark does not know version {major}.{minor} of XLA's FFI: {_OTHER_JAX}"
        )
    changed = [name for name, it in ABI_CONSTANTS.items() if _abi_constant(header, name) != it]
    for name, expected in ABI_OFFSETS.items():
        offsets, _ = _struct_layout(header, name)
        changed += [f"{name}.{key}" for key in expected if offsets.get(key) != expected[key]]
    if changed:
        raise UnsupportedError(
            f"XLA_FFI_{changed[0]} in jaxlib's header is not as gradmark expects: {_OTHER_JAX}"
        )
    return major, minor


def _abi_constant(header: str, name: str) -> int | None:
    found = re.search(rf"{name}[ =]+(\d+)", header)
    return int(found[1]) if found else None


def _struct_layout(header: str, name: str) -> tuple[dict[str, int], int]:
    """The offsets of its fields, and its size. Both are empty if the header has no such struct."""
    found = re.search(rf"struct {name} \{{(.*?)\}}", header, re.DOTALL)
    if not found:
        return {}, 0
    offsets, end = {}, 0
    for declaration in found[1].split(";")[:-1]:
        *_, kind, member = re.findall(r"\w+", declaration)
        if "*" in declaration or "(" in declaration or kind in _EIGHT_BYTE_TYPES:
            size = 8  # the macro with brackets declares a pointer to a function
        else:
            size = _struct_layout(header, kind)[1] or 4  # or else an int or an enum
        offsets[member] = end + -end % min(size, 8)
        end = offsets[member] + size
    return offsets, end + -end % 8
