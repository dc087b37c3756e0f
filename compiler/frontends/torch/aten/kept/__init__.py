"""What ATen's operations mean within `calls.keeping()`, where that differs."""

from gradmark.compiler.frontends.torch.aten.kept import (  # noqa: F401 - they fill the registry
    arithmetic,
    layers,
    matrices,
    reductions,
    windows,
)
