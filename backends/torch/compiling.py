"""The settings of `torch.compile`. Its modules take seconds to import, so that waits for a use."""

from collections.abc import Callable
from typing import Any

import torch

from gradmark.backends.settings import Settings
from gradmark.problems.definition import Function


def configure(settings: Settings) -> None:
    from torch._inductor import config

    config.cpp.enable_kernel_profile = settings.profiled
    # Left alone, it goes back to eager after eight recompilations, with only a log line. A whole
    # job is left so, as its user would be, and the calls that fall back are counted.
    torch._dynamo.config.fail_on_recompile_limit_hit = not settings.whole_job
    # The variables are Parameters, whose shapes it would otherwise fix all the same.
    torch._dynamo.config.force_parameter_static_shapes = settings.dynamic is False
    if settings.patched:
        from gradmark.backends.torch import inductor_patches

        inductor_patches.apply()


def around_draws(f: Function, dynamic: bool | None, restart_draws: Callable[[], None]) -> Function:
    """It leaves its draws to PyTorch's own generator, and begins each call with the same ones."""
    options: dict[str, Any] = {"fallback_random": True}
    compiled = torch.compile(f, dynamic=dynamic, options=options)

    def restarting(*args: Any, **kwargs: Any) -> Any:
        restart_draws()
        return compiled(*args, **kwargs)

    return restarting
