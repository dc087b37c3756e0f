"""A kernel as an operation of JAX's: its results, its errors, its lifetime and XLA's header."""

import gc
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from loop_programs import FLOAT64, INT64, Writer

from gradmark.compiler.bindings import xla_header
from gradmark.compiler.bindings.jax import call
from gradmark.compiler.compiling import Fused
from gradmark.compiler.errors import UnsupportedError

WEIGHTS = 1 + np.arange(4) / 3
X, ROWS, MASK = np.arange(12.0).reshape(3, 4) / 7, np.array([2, 0, -1]), np.array([1, 0, 1], bool)
JAX_ERRORS = (jax.errors.JaxRuntimeError, ValueError)  # the latter from a call that ends at once


def outputs_of(x, rows, mask):
    return [((x[rows] * WEIGHTS) ** 2 * mask[:, None]).sum(), rows + 1, ~mask]


def expected(x, rows, mask):
    gradient = np.zeros_like(x)
    np.add.at(gradient, rows, 2 * x[rows] * WEIGHTS**2 * mask[:, None])
    return [*outputs_of(x, rows, mask), gradient]


def new_kernel(f=outputs_of):
    example = np.ones((9, 4)), np.zeros(11, np.int64), np.ones(11, bool)
    return Fused(f, 1, "float64").generate(example).kernel


@pytest.fixture(scope="module")
def kernel():
    return new_kernel()


@pytest.fixture(autouse=True)
def with_x64():
    with jax.enable_x64(True):
        yield


def assert_same(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        theirs = np.array(theirs, jax.dtypes.canonicalize_dtype(theirs.dtype))
        assert ours.dtype == theirs.dtype and ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, 1e-6 if ours.dtype == np.float32 else 1e-13)


@pytest.mark.parametrize("has_x64", [True, False])
@pytest.mark.parametrize("count", [3, 0])
def test_floats_integers_booleans_and_empty_arrays(kernel, has_x64, count):
    arrays = X.copy(), ROWS[:count], MASK[:count]
    with jax.enable_x64(has_x64):
        assert_same(call(kernel, arrays), expected(*arrays))
        assert_same(jax.jit(lambda *given: call(kernel, given))(*arrays), expected(*arrays))


def test_under_vmap_along_any_axis_and_in_a_scan(kernel):
    xs = np.stack([X, 2 * X])
    wanted = [*map(np.stack, zip(*(expected(x, ROWS, MASK) for x in xs), strict=True))]

    def of(x):
        return call(kernel, [x, ROWS, MASK])

    assert_same(jax.vmap(of, 2)(np.moveaxis(xs, 0, 2)), wanted)
    assert_same(jax.lax.map(of, xs), wanted)
    assert_same(jax.jit(lambda x: of(x.T))(X.T.copy()), expected(X, ROWS, MASK))


def test_from_several_threads(kernel):
    jitted = jax.jit(lambda x: call(kernel, [x, ROWS, MASK]))

    def work(scale):
        with jax.enable_x64(True):
            for _ in range(20):
                assert_same(jitted(scale * X), expected(scale * X, ROWS, MASK))

    with ThreadPoolExecutor(4) as pool:
        assert len([*pool.map(work, range(8))]) == 8


def test_narrower_integers_can_be_read_in_place(kernel):
    rows = np.tile(ROWS, 20).astype(np.int32)
    arrays = X, rows, np.tile(MASK, 20)
    narrow = kernel.reading([each.dtype for each in arrays])
    assert narrow.input_dtypes[1] == np.int32
    assert_same(call(narrow, arrays), expected(X, rows.astype(np.int64), arrays[2]))
    with pytest.raises(JAX_ERRORS, match="do not fit"):
        jax.block_until_ready(call(narrow, [X, ROWS + 2**32, MASK]))


def test_a_failure_is_an_exception_with_the_kernels_words(kernel):
    def in_a_loop(start):
        return jax.lax.fori_loop(
            0, 3, lambda t, it: it + call(kernel, [X, ROWS + start + t, MASK])[0], 0.0
        )

    with pytest.raises(JAX_ERRORS, match="an index is out of range"):
        jax.jit(in_a_loop)(-1).block_until_ready()
    assert np.isfinite(jax.jit(in_a_loop)(-2))
    with pytest.raises(ValueError, match="has the shape"):
        call(kernel, [X[:, :3], ROWS, MASK])
    with pytest.raises(TypeError, match="bool"):
        call(kernel, [X, ROWS, ROWS])

    w = Writer()
    size = w.load(w.input(np.zeros(1, int)), 0, 0, None)
    w.require(w.not_equal(size, 1), "% is née \\ one")
    spare = w.allocate(FLOAT64, size)
    w.store(spare, 0, np.float64(2), None)
    w.give(w.load(spare, 0, 0, None))
    allocating = w.kernel()
    for wrong, words in [(1, "% is née \\ one"), (2**56, "RESOURCE_EXHAUSTED: there is not")]:
        with pytest.raises(JAX_ERRORS, match=re.escape(words)):
            jax.block_until_ready(call(allocating, [np.array([wrong])]))


def test_an_executable_outlives_its_kernel_and_has_its_own_constants():
    def compiled(weights):
        own = new_kernel(lambda x, rows, mask: [(x * weights).sum()])
        return jax.jit(lambda x: call(own, [x, ROWS, MASK])[0]).lower(X).compile()

    executables = [compiled(WEIGHTS.copy()), compiled(WEIGHTS[::-1].copy())]
    jax.clear_caches()
    gc.collect()
    found = [each(X) for each in executables]
    np.testing.assert_allclose(found, [(X * WEIGHTS).sum(), (X * WEIGHTS[::-1]).sum()])


def test_subnormal_numbers_are_zero_as_elsewhere_in_xla():
    def f(x):
        return [jnp.log(x), jnp.sqrt(x), 1 / x, jnp.exp(-720 - x), x**0.3, jnp.tanh(x)]

    x = np.tile([5e-324, 1e-310, 0.0, 3e-308, 1e-300], 4)
    own = Fused(f, 0, "float64", "jax").generate([x]).kernel
    flushed = np.where(x < np.finfo(float).tiny, 0, x)
    for ours, theirs in zip(call(own, [x]), jax.jit(f)(flushed), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-307)


def counting_parts():
    """A kernel that gives the number of threads among which its rows were shared."""
    w = Writer()
    out = w.zeros(INT64, 1)

    def part(start, stop, out):
        w.add_to(out, 0, 1, None)

    w.in_parts(w.function(part, 0, 0, out), 1000, 10**9, (), ((out, 1),))
    return w.kernel()


def in_another_process(function, folder, **variables):
    script = (
        f"import {__name__} as it, pathlib; it.{function.__name__}(pathlib.Path({f'{folder}'!r}))"
    )
    settings = {"PYTHONPATH": os.pathsep.join(sys.path), "JAX_ENABLE_X64": "1", **variables}
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)


def on_two_devices(folder):
    from jax.experimental import serialize_executable
    from jax.sharding import AxisType, NamedSharding, PartitionSpec

    own, xs = new_kernel(), np.stack([X, 2 * X])
    wanted = [*map(np.stack, zip(*(expected(x, ROWS, MASK) for x in xs), strict=True))]

    def of(x):
        return call(own, [x, ROWS, MASK])

    assert_same(jax.pmap(of)(xs), wanted)
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh, split = jax.make_mesh((2,), ("rows",), (kind,)), PartitionSpec("rows")
        whole = jax.device_put(np.concatenate(xs), NamedSharding(mesh, split))
        assert_same(jax.jit(of)(whole), expected(np.concatenate(xs), ROWS, MASK))
        with jax.set_mesh(mesh):
            assert_same(jax.jit(of)(whole), expected(np.concatenate(xs), ROWS, MASK))

        def summed(x):
            return jax.lax.psum(of(x)[0], "rows")

        total = jax.shard_map(summed, mesh=mesh, in_specs=split, out_specs=PartitionSpec())
        assert_same([jax.jit(total)(whole)], [wanted[0].sum()])
        with pytest.raises(ValueError, match="replicat"):  # as the devices' values differ
            jax.shard_map(lambda x: of(x)[0], mesh=mesh, in_specs=split, out_specs=PartitionSpec())(
                whole
            )

    counting = counting_parts()
    assert [call(counting, [], threads)[0][0] for threads in (None, 1, 5)] == [3, 1, 5]

    # The same executable as another process made, once this one has the same kernel.
    saved = (folder / "executable").read_bytes()
    scaled = new_kernel(lambda x, rows, mask: [(x * x * WEIGHTS).sum()])
    trees = jax.tree.structure(((0,), {})), jax.tree.structure(0)

    def loaded():
        devices = jax.devices()[:1]
        return serialize_executable.deserialize_and_load(saved, *trees, execution_devices=devices)

    with pytest.raises(jax.errors.JaxRuntimeError, match="gradmark_"):
        loaded()(X).block_until_ready()
    call(scaled, [X, ROWS, MASK])
    assert loaded()(X) == pytest.approx((X * X * WEIGHTS).sum())


def test_several_devices_xlas_threads_and_an_executable_from_another_process(tmp_path):
    from jax.experimental import serialize_executable

    scaled = new_kernel(lambda x, rows, mask: [(x * x * WEIGHTS).sum()])
    executable = jax.jit(lambda x: call(scaled, [x, ROWS, MASK])[0]).lower(X).compile()
    (tmp_path / "executable").write_bytes(serialize_executable.serialize(executable)[0])
    in_another_process(on_two_devices, tmp_path, JAX_NUM_CPU_DEVICES="2", PJRT_NPROC="3")


HEADER = Path("xla", "ffi", "api", "c_api.h")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (r"API_MINOR \d+", "API_MINOR 99", r"version 0\.99"),
        (r"API_MAJOR \d+", "API_MAJOR 1", r"version 1\.\d"),
        (r"XLA_FFI_Args args;", "void* more; XLA_FFI_Args args;", r"CallFrame\.args"),
        (r"(struct XLA_FFI_Buffer \{)", r"\1 int more;", r"Buffer\.data"),
        (r"_XLA_FFI_API_STRUCT_FIELD\(XLA_FFI_Stream_Get\);", "", "ThreadPool_NumThreads"),
        (r"Extension_Metadata = 1", "Extension_Metadata = 2", "Extension_Metadata"),
        (None, None, "no header"),
    ],
)
def test_an_unknown_interface_is_refused(kernel, tmp_path, monkeypatch, old, new, words):
    if old:
        (tmp_path / HEADER).parent.mkdir(parents=True)
        text = (jax.ffi.include_dir() / HEADER).read_text()
        (tmp_path / HEADER).write_text(re.sub(old, new, text))
    monkeypatch.setattr(jax.ffi, "include_dir", lambda: str(tmp_path))
    with pytest.raises(UnsupportedError, match=words):
        call(kernel, [X, ROWS, MASK])


@pytest.mark.skipif(not shutil.which("c++"), reason="it asks a C++ compiler for the offsets")
def test_a_compiler_finds_the_same_offsets_in_jaxlibs_header():
    lines = [f'#include "{HEADER}"']
    for name, offsets in xla_header.ABI_OFFSETS.items():
        for member, offset in offsets.items():
            spelled = f"XLA_FFI_{member}" if name == "Api" else member
            lines.append(f"static_assert(offsetof(XLA_FFI_{name}, {spelled}) == {offset});")
    command = ["c++", "-std=c++17", "-fpermissive", "-fsyntax-only", "-xc++", "-"]
    source = "\n".join(lines).encode()
    subprocess.run([*command, "-I", jax.ffi.include_dir()], input=source, check=True)
