"""The Brusselator's Jacobian, sparse and dense; and the memory that a large one takes in all."""

from collections.abc import Iterator

from support import TINY, bench_json, print_table

from gradmark.diagnostics.units import bytes_text, seconds_text

BACKENDS = "jax-forward" if TINY else "jax-forward,jax-reverse,torch-forward,torch-reverse,autograd"


def rows(n: int, *options: str) -> Iterator[list[str]]:
    selection = ["--problem", "brusselator", "--param", f"n={n}", "--backend", BACKENDS]
    cells = bench_json("run", *selection, *options)["cells"]
    dense = {cell["backend"]: cell for cell in cells if not cell["options"]}
    for cell in (each for each in cells if each["options"]):
        gain = "–"
        if other := dense.get(cell["backend"]):
            about = "" if other["status"] == "ok" else "~"
            gain = f"{about}{other['time_s'] / cell['time_s']:,.0f}×"
        yield [
            f"{n:,}",
            cell["backend"],
            f"{cell['status']}, {cell['check']}",
            str(cell["colours"]),
            seconds_text(cell["time_s"]),
            gain,
            bytes_text(cell["peak_bytes"]),
            seconds_text(cell["compile_s"], 2),
        ]


if __name__ == "__main__":
    usual = rows(16 if TINY else 2000, "--option", "sparse=false,true")
    large = rows(32 if TINY else 100_000, "--option", "sparse=true", "--max-memory", "1GiB")
    headings = ["n", "backend", "check", "colours", "time", "against dense", "memory", "compile"]
    print_table(headings, [*usual, *large])
