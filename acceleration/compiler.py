"""The compiler, as it runs in the user's process."""

from gradmark.compiler.compiling import Function, Fused
from gradmark.compiler.runtime.cache import default_cache

# No time limit can end LLVM here. It may take 20 s for so many, and its time grows as their square.
MAX_INSTRUCTIONS = 20_000


def cached_fused(
    f: Function, variables: int, dtype: str, front_end: str, frees_lengths: bool = True
) -> Fused:
    return Fused(f, variables, dtype, front_end, default_cache(), frees_lengths, MAX_INSTRUCTIONS)
