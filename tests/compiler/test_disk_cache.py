import os
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gradmark.compiler.compiling import Fused
from gradmark.compiler.errors import UnsupportedError
from gradmark.compiler.passes import pipeline
from gradmark.compiler.runtime import cache as caches
from gradmark.compiler.runtime.cache import Cache, default_cache, key_of


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "kernels")


def gradient(cache, x, weights=(1.0, 2.0), power=2):
    function = Fused(lambda x: [(x**power * np.array(weights)).mean()], 1, "float64", cache=cache)
    return function(x)[1][0]


def rows(count):
    return np.arange(2.0 * count).reshape(count, 2)


@pytest.mark.parametrize("count", [5, 9])
def test_a_stored_kernel_is_not_compiled_again_even_at_other_lengths(cache, monkeypatch, count):
    gradient(cache, rows(5))
    monkeypatch.delattr(pipeline, "graph_of")
    assert gradient(cache, rows(count)) == pytest.approx(rows(count) * [1, 2] / count)


def test_another_program_gets_another_kernel(cache):
    x = rows(5)
    gradient(cache, x)
    assert gradient(cache, x, weights=(1.0, 3.0)) == pytest.approx(x * [1, 3] / 5)
    assert gradient(cache, x, power=2.5) == pytest.approx(2.5 * x**1.5 * [1, 2] / 10)


def test_code_that_would_compile_for_minutes_is_refused_with_its_line():
    def loss(x):
        return [(x**3).mean()]

    with pytest.raises(UnsupportedError, match="instructions") as refusal:
        Fused(loss, 1, "float64", max_instructions=5)(rows(5))
    assert refusal.value.frames == [(__file__, loss.__code__.co_firstlineno + 1)]


def test_a_key_depends_on_the_processor(monkeypatch):
    here = key_of("program")
    monkeypatch.setattr(caches, "_versions", caches._versions.__wrapped__)
    assert key_of("program") == here
    monkeypatch.setattr(caches, "processor", lambda: ("another", ""))
    assert key_of("program") != here


@pytest.mark.parametrize(
    "damage", [lambda it: b"", lambda it: it[:-9], lambda it: it[:-9] + b"\xff" + it[-8:]]
)
def test_a_damaged_entry_is_made_again(cache, damage):
    gradient(cache, rows(5))
    for path in cache.folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert not any(cache.get(path.stem) for path in cache.folder.iterdir())
    assert gradient(cache, rows(5)) == pytest.approx(rows(5) * [1, 2] / 5)
    assert all(cache.get(path.stem) for path in cache.folder.iterdir())


def test_it_is_private_and_reads_nothing_that_others_could_write(cache):
    cache.put("a", 1)
    [path] = cache.folder.iterdir()
    assert [stat.S_IMODE(it.stat().st_mode) for it in (cache.folder, path)] == [0o700, 0o600]
    path.chmod(0o666)
    assert cache.get("a") is None


def test_the_entries_that_were_used_longest_ago_make_room(tmp_path):
    cache = Cache(tmp_path, max_bytes=100_000)
    (tmp_path / "notes.txt").write_text("the user's own")
    for age, key in enumerate("abcd"):
        cache.put(key, bytes(20_000))
        os.utime(tmp_path / f"{key}.gradmark", (age, age))
    cache.get("a")
    cache.put("e", bytes(20_000))
    cache.put("too large", bytes(200_000))
    assert sorted(path.stem for path in tmp_path.iterdir()) == [*"acde", "notes"]


def test_a_reader_gets_a_whole_entry_while_others_write_it(cache):
    def write_and_read(letter):
        cache.put("a", letter * 100_000)
        return cache.get("a")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, "xy" * 20)) <= {"x" * 100_000, "y" * 100_000}


def test_a_folder_that_cannot_be_made_is_an_empty_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GRADMARK_CACHE_DIR", str(tmp_path / "file"))
    assert gradient(default_cache(), rows(5)) == pytest.approx(rows(5) * [1, 2] / 5)
