"""Which cores a run takes, and the limits that it finds around it."""

import sys

import pytest
from support import SQUARES

from gradmark.processes import control_groups, cores
from gradmark.processes.cores import Cores, usable_cores


@pytest.mark.parametrize(
    "files",
    [
        {"cpu_atom/cpus": "2,3-5\n"},
        {f"system/cpu/cpu{n}/cpu_capacity": "1024" if n < 2 else "446" for n in range(6)},
    ],
)
def test_an_efficiency_core_is_taken_last(project, monkeypatch, files):
    for name, text in files.items():
        project.write(name, text)
    for name in ("DEVICES", "LOCKS"):
        monkeypatch.setattr(cores, name, project.folder)
    monkeypatch.setattr(cores, "usable_cores", lambda: [*range(6)])
    assert sorted(Cores(3).claimed) == [0, 1, 5]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/slurm/job/step",
            {
                "slurm/job/memory.max": "1000",
                "slurm/job/memory.stat": "anon 300",
                "slurm/job/step/memory.max": "max",
                "slurm/cpu.max": "150000 100000",
                "slurm/job/cpu.max": "max 100000",
            },
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job",
            {
                "memory/job/memory.limit_in_bytes": "1000",
                "memory/job/memory.stat": "total_rss 300",
                "cpu/job/cpu.cfs_quota_us": "150000\n",
                "cpu/job/cpu.cfs_period_us": "100000\n",
            },
        ),
    ],
)
def test_limits_below_the_root_of_the_control_groups(project, monkeypatch, membership, files):
    for name, text in files.items():
        project.write(name, text)
    monkeypatch.setattr(control_groups, "ROOT", project.folder)
    monkeypatch.setattr(control_groups, "MEMBERSHIP", project.write("own", membership))
    assert (control_groups.free_bytes(), control_groups.cpu_quota()) == (700, 1.5)
    assert cores.core_allowance() == 1


@pytest.mark.skipif(sys.platform != "linux" or len(usable_cores()) < 2, reason="needs pinning")
def test_two_runs_never_claim_the_same_core(tmp_path, monkeypatch):
    monkeypatch.setattr("gradmark.processes.cores.LOCKS", tmp_path)
    first, second = Cores(1), Cores(1)
    assert first.claimed[0] not in second.claimed + second.untaken()
    assert Cores(len(usable_cores())).crowded
    first.close()
    second.close()
    assert not Cores(len(usable_cores())).crowded


@pytest.mark.skipif(len(usable_cores()) < 2, reason="one core cannot be exceeded")
def test_each_framework_is_held_to_its_threads(forking):
    forking.write(
        "p.py",
        SQUARES,
        """
        import glob, sys, threadpoolctl

        @squares.rule
        def report(xp, x):
            counts = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
            if "torch" in sys.modules:
                counts.add(sys.modules["torch"].get_num_threads())
            if "jax" in sys.modules:
                names = [open(path).read() for path in glob.glob("/proc/self/task/*/comm")]
                counts.add(sum("XLAEigen" in name for name in names))
            raise RuntimeError(f"threads {counts}")
        """,
    )
    backends = "numpy-rule,torch-rule"
    if sys.platform == "linux":  # JAX's threads are counted in /proc
        backends += ",jax-rule"
    cells = forking.cells(f"check --problem p.py --backend {backends} --threads 1,4096", 1)
    for cell in cells:
        if cell["threads"] == 1:
            assert "threads {1}" in cell["reason"]
        else:
            assert cell["status"] == "unavailable"
