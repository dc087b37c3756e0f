"""One core's peak arithmetic, from a loop of nothing but multiply-adds in registers.

A matrix product would measure the BLAS library, whose kernel may suit an older CPU.
"""

import ctypes
from contextlib import suppress
from functools import partial

import numpy as np

from gradmark.worker.meters import timing

VECTOR_BYTES = (32, 64)  # LLVM splits a vector that is wider than the CPU's
CHAINS = 12  # independent ones: enough to fill the pipelines, and few enough for 16 registers
STEPS = 50_000
_LOOP = """
declare {vector} @llvm.fmuladd.{suffix}({vector}, {vector}, {vector})

define void @run({vector}* %data, i64 %steps) {{
entry:
  %factor = load {vector}, {vector}* %data, align 1
  {loads}
  br label %loop
loop:
  %step = phi i64 [0, %entry], [%next, %loop]
  {phis}
  {sums}
  %next = add i64 %step, 1
  %more = icmp ult i64 %next, %steps
  br i1 %more, label %loop, label %done
done:
  {stores}
  ret void
}}
"""
_FOR_EACH_CHAIN = {
    "loads": "%at{n} = getelementptr {vector}, {vector}* %data, i64 {n}\n"
    "%first{n} = load {vector}, {vector}* %at{n}, align 1",
    "phis": "%old{n} = phi {vector} [%first{n}, %entry], [%new{n}, %loop]",
    "sums": "%new{n} = call {vector} @llvm.fmuladd.{suffix}"
    "({vector} %factor, {vector} %factor, {vector} %old{n})",
    "stores": "store {vector} %new{n}, {vector}* %at{n}, align 1",
}


def flops_per_s(dtype: str, seconds: float) -> float:
    return max(_rate(dtype, size, seconds / len(VECTOR_BYTES)) for size in VECTOR_BYTES)


def _rate(dtype: str, vector_bytes: int, seconds: float) -> float:
    from llvmlite import binding as llvm

    with suppress(RuntimeError):  # newer versions need no such call, and refuse it
        llvm.initialize()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), jit=True
    )
    data = np.full((1 + CHAINS, vector_bytes // np.dtype(dtype).itemsize), 0.1, dtype)
    with llvm.create_mcjit_compiler(llvm.parse_assembly(_source(data)), machine) as engine:
        engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        run = partial(signature(engine.get_function_address("run")), data.ctypes.data, STEPS)
        return float(2 * data[1:].size * STEPS / timing.warm_up(run, seconds))


def _source(data: np.ndarray) -> str:
    lanes, bits = data.shape[1], 8 * data.itemsize
    types = {
        "vector": f"<{lanes} x {'double' if bits == 64 else 'float'}>",
        "suffix": f"v{lanes}f{bits}",
    }
    lines = {
        name: "\n".join(line.format(n=n, **types) for n in range(1, 1 + CHAINS))
        for name, line in _FOR_EACH_CHAIN.items()
    }
    return _LOOP.format(**types, **lines)
