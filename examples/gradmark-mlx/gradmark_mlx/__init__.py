"""The catalogue entries. The driver imports this file, so it must not import MLX."""

from gradmark import Backend, Family

MLX = Family("mlx", "gradmark_mlx.adapter:MlxAdapter", install="pip install 'mlx[cpu]'")

BACKENDS = [
    Backend("mlx-reverse", MLX, "reverse", "mlx.core.vjp, on the CPU"),
    Backend("mlx-forward", MLX, "forward", "mlx.core.jvp, once an entry"),
    Backend("mlx-rule", MLX, "rule", "xp rules on MLX"),
]
