"""The compiler of gradients. It imports nothing else of gradmark's."""
