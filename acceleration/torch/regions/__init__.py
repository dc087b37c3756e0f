"""PyTorch keeps some of a function's calls, and the compiler takes the regions between them."""

from gradmark.acceleration.torch.regions.preparing import Regions

__all__ = ["Regions"]
