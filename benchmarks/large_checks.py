"""What a run costs when the check is most of it: for a language model, and for a huge TriMap.

The model needs `pip install transformers`, and is downloaded from Hugging Face.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from commits import BASE, bench_bytes, bench_seconds, in_turns, installed_sides
from support import TINY, print_table

POINTS = [100] if TINY else [250_000, 500_000, 1_000_000]
LANGUAGE_MODEL = """
import gradmark
from transformers import AutoModelForCausalLM

def inputs(rng):
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    return {"model": model, "tokens": rng.integers(model.config.vocab_size, size=(2, 32))}

@gradmark.problem(inputs, wrt="model", using="torch")
def next_token(model, tokens):
    return model(tokens, labels=tokens).loss
"""


def trimap_rows(site: Path) -> Iterator[list[str]]:
    job = "run --problem trimap --size large --backend numba-rule --param".split()
    for points in POINTS:
        started = time.perf_counter()
        most = bench_bytes(site, [*job, f"n={points}"], every_s=1)
        yield [f"{points:,}", f"{time.perf_counter() - started:.0f} s", f"{most / 1e9:.1f} GB"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        sides = installed_sides(BASE, Path(folder))
        print_table(["trimap's points", "time", "memory"], trimap_rows(sides[1]))
        if not TINY:
            Path(folder, "model.py").write_text(LANGUAGE_MODEL)
            job = "run --problem model.py --backend torch-reverse --dtype float32".split()
            times = in_turns(lambda site: bench_seconds(site, job), sides, pairs=2)
            print_table(["work", BASE, "now", "ratio"], [["distilgpt2", *times]])


if __name__ == "__main__":
    main()
