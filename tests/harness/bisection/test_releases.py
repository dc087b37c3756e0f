"""A bisection of releases, which uv installs from wheels that the test writes."""

import pytest
from repositories import BISECT, PROBLEM, QUICK, hungry
from wheels import write_wheel


@pytest.mark.slow
def test_an_improvement_among_releases_with_a_matched_companion(
    project, one_process, tmp_path_factory, monkeypatch
):
    wheels, cache = tmp_path_factory.mktemp("wheels"), tmp_path_factory.mktemp("cache")
    for version in ["0.8", "0.9", "0.10", "0.11"]:
        files = {
            "mylib/__init__.py": f"import mycore; assert mycore.VERSION == {version!r}",
            "mylib/kernel.py": hungry(1) if version in ("0.8", "0.9") else QUICK,
        }
        write_wheel(wheels, "mylib", version, files, ["numpy", f"mycore=={version}"])
        write_wheel(wheels, "mycore", version, {"mycore.py": f"VERSION = {version!r}"})
    project.write("benchmarks/p.py", PROBLEM)
    env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels), "XDG_CACHE_HOME": str(cache)}
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    done = project.bench(f"{BISECT} 0.8..0.11 --package mylib")
    assert "improved at mylib 0.10" in done.stdout
    assert "Downloading mycore==0.8, mylib==0.8\n" in done.stderr
    assert f"rm -r {cache}/gradmark/packages" in done.stderr
    assert "cannot be had" in project.refusal(f"{BISECT} 0.7..0.11 --package mylib")
