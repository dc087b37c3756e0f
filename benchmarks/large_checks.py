"""What a run costs when the check is most of it: for pretrained models, and for a huge TriMap.

python benchmarks/large_checks.py [COMMIT]

The models are measured with that commit too. They need `pip install transformers`, and are
downloaded from Hugging Face.
"""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from commits import BASE, bench_bytes, installed_sides, start
from support import ARGUMENTS, TINY, print_table

POINTS = [100] if TINY else [250_000, 500_000, 1_000_000]
MAX_WAIT_S = 600
MODELS = {
    "t5-small, training, 4 × 64 tokens to 4 × 32": """
from transformers import AutoModelForSeq2SeqLM
model = AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small").train()
given, labels = torch.randint(32_000, (4, 64)), torch.randint(32_000, (4, 32))
""",
    "whisper-tiny, 30 s of sound to 32 tokens": """
from transformers import AutoModelForSpeechSeq2Seq
model = AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny").train()
given, labels = torch.randn(1, 80, 3000), torch.randint(50_000, (1, 32))
""",
}
MEASURING = """
import json, time, torch, gradmark
torch.manual_seed(0)
{model}
def loss(model, given, labels):
    return model(given, labels=labels).loss

started = time.perf_counter()
[cell] = gradmark.measure(loss, model, given, labels, backend="torch-reverse").cells
print(json.dumps([time.perf_counter() - started, cell.time_s, cell.status, cell.check]))
"""


def trimap_rows(site: Path) -> Iterator[list[str]]:
    job = "run --problem trimap --size large --backend numba-rule --param".split()
    for points in POINTS:
        started = time.perf_counter()
        most = bench_bytes(site, [*job, f"n={points}"], every_s=1)
        yield [f"{points:,}", f"{time.perf_counter() - started:.0f} s", f"{most / 1e9:.1f} GB"]


def wait_for(model: str, site: Path) -> str:
    """Of the whole `gradmark.measure`, also as a multiple of the gradient's time."""
    process = start(site, "-c", MEASURING.format(model=model))
    try:
        output = process.communicate(timeout=MAX_WAIT_S)[0]
    except subprocess.TimeoutExpired:
        process.kill()  # its workers end with it
        return f"no result in {MAX_WAIT_S} s"
    if process.returncode:
        return f"exit status {process.returncode}"
    seconds, gradient_s, status, check = json.loads(output)
    if status != "ok":
        return f"{status} after {seconds:.0f} s"
    return f"{seconds:.0f} s, or {seconds / gradient_s:.0f} gradients; check {check}"


def main() -> None:
    commit = ARGUMENTS[0] if ARGUMENTS else BASE
    with tempfile.TemporaryDirectory() as folder:
        sides = installed_sides(commit, Path(folder))
        if not TINY:
            rows = ([name, *(wait_for(it, site) for site in sides)] for name, it in MODELS.items())
            print_table(["model", commit, "now"], rows)
        print_table(["trimap's points", "time", "memory"], trimap_rows(sides[1]))


if __name__ == "__main__":
    main()
