"""Five runs of the main job: how long they take, and how far each backend's ratio moves."""

import subprocess
import time
from statistics import median

from support import BENCH, bench_json, print_table

RUNS = 5


def main() -> None:
    ratios: dict[str, list[float]] = {}
    durations = []
    for _ in range(RUNS):
        started = time.perf_counter()
        cells = bench_json("run", "--problem", "trimap", "--backend", "all")["cells"]
        durations.append(time.perf_counter() - started)
        fastest = min(cell["time_s"] for cell in cells)
        for cell in cells:
            ratios.setdefault(cell["backend"], []).append(cell["time_s"] / fastest)

    rows = [
        [name, f"{median(each):,.2f}", f"{max(abs(r / median(each) - 1) for r in each):.1%}"]
        for name, each in sorted(ratios.items(), key=lambda item: median(item[1]))
    ]
    print_table(["backend", "× the fastest (median)", "farthest run"], rows)
    print("Main job, seconds:", ", ".join(f"{seconds:.0f}" for seconds in durations))

    helps = []
    for _ in range(11):
        started = time.perf_counter()
        subprocess.run([BENCH, "--help"], check=True, capture_output=True)
        helps.append(time.perf_counter() - started)
    print(f"bench --help, median seconds: {median(helps):.3f}")


if __name__ == "__main__":
    main()
