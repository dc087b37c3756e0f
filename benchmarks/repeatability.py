"""Five runs of the main job: how long they take, and how far each backend's ratio moves."""

import subprocess
import time
from statistics import median

from support import BENCH, MAIN_JOB, TINY, bench_json, print_table

RUNS = 2 if TINY else 5


def main() -> None:
    ratios: dict[str, list[float]] = {}
    intervals: list[tuple[str, float, float]] = []
    durations = []
    for _ in range(RUNS):
        started = time.perf_counter()
        cells = bench_json(*MAIN_JOB)["cells"]
        durations.append(time.perf_counter() - started)
        fastest, (least, most) = min((cell["time_s"], cell["time_ci_s"]) for cell in cells)
        for cell in cells:
            ratios.setdefault(cell["backend"], []).append(cell["time_s"] / fastest)
            low, high = cell["time_ci_s"]
            intervals.append((cell["backend"], low / most, high / least))

    rows = [
        [name, f"{median(each):,.2f}", f"{max(abs(r / median(each) - 1) for r in each):.1%}"]
        for name, each in sorted(ratios.items(), key=lambda item: median(item[1]))
    ]
    print_table(["backend", "× the fastest (median)", "farthest run"], rows)
    held = sum(low <= median(ratios[name]) <= high for name, low, high in intervals)
    print(f"Intervals that allow the median ratio: {held} of {len(intervals)}")
    print("Main job, seconds:", ", ".join(f"{seconds:.0f}" for seconds in durations))

    helps = []
    for _ in range(2 * RUNS + 1):
        started = time.perf_counter()
        subprocess.run([BENCH, "--help"], check=True, capture_output=True)
        helps.append(time.perf_counter() - started)
    print(f"bench --help, median seconds: {median(helps):.3f}")


if __name__ == "__main__":
    main()
