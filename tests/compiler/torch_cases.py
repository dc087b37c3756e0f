"""A case or more for each ATen operation. A case's name begins with the operation's."""

import math

import torch
import torch.nn.functional as F

aten = torch.ops.aten


def slope(f):
    """The gradient of `f` as a function, which runs the operation for the reverse pass of `f`."""

    def gradient(x, *others):
        x = x * 1
        y = f(x, *others)
        return torch.autograd.grad(y, x, torch.ones_like(y) + y.detach().tanh(), create_graph=True)

    return gradient


_PLAIN = """
    abs neg sign sgn signbit floor ceil trunc round frac reciprocal rsqrt sqrt exp exp2 expm1 log
    log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sigmoid erf erfc
    erfinv lgamma digamma sinc deg2rad rad2deg logit isnan isinf isposinf isneginf logical_not
    nan_to_num relu clone zeros_like ones_like
""".split()
_ACTIVATIONS = """
    hardtanh leaky_relu elu celu softplus gelu silu mish hardsigmoid hardswish hardshrink softshrink
""".split()

# Of one number.
UNARY = {
    **{name: getattr(torch, name) for name in _PLAIN},
    **{name: getattr(F, name) for name in _ACTIVATIONS},
    **{f"pow {n}": lambda x, n=n: x**n for n in (0, 1, 2, 3, 6, -1, -2, 0.5, -0.5, 1.5, 0.3, 20)},
    **{f"pow of {base}": lambda x, base=base: base**x for base in (0, 2, 0.5)},
    "round decimals": lambda x: (x.clamp(-99, 99).round(decimals=1), x.round(decimals=-1)),
    "clamp": lambda x: x.clamp(-1, 1),
    "clamp below": lambda x: x.clamp(min=0),
    "clamp above": lambda x: x.clamp(max=1),
    "clamp crossed": lambda x: x.clamp(1, -1),
    "clamp_min": lambda x: x.clamp_min(0.5),
    "clamp_max": lambda x: x.clamp_max(0.5),
    "nan_to_num chosen": lambda x: x.nan_to_num(1, 2, 3),
    "logit eps": lambda x: x.logit(0.25),
    "polygamma": lambda x: (x.detach().abs().polygamma(1), x.abs().polygamma(0)),
    "mvlgamma": lambda x: (x.abs() + 1.5).mvlgamma(3),
    "special_entr": torch.special.entr,
    "threshold": lambda x: F.threshold(x, 0.5, 7),
    "hardtanh of six": F.relu6,
    "softplus steep": lambda x: F.softplus(x, 2, 1),
    "elu scaled": F.selu,
    "celu narrow": lambda x: F.celu(x, 0.5),
    "gelu tanh": lambda x: F.gelu(x, approximate="tanh"),
    "log_sigmoid_forward": F.logsigmoid,
    "rsub": lambda x: 1 - x,
    "where spoilt": lambda x: torch.where(x > 0, x.sqrt(), 0.0),
    "relu spoilt": lambda x: (x.sqrt() - 1).relu(),
    "masked_fill": lambda x: x.masked_fill(x > 0.5, -2),
    "_to_copy": lambda x: (x.bool(), x.nan_to_num(0, 0, 0).clamp(-99, 99).to(torch.int16)),
    "_to_copy floats": lambda x: (x.float(), x.double()),
}

_PAIRS = """
    add sub mul div fmod remainder pow maximum minimum fmax fmin atan2 hypot logaddexp logaddexp2
    xlogy copysign lt le gt ge eq ne logical_and logical_or logical_xor clamp_min clamp_max
""".split()

# Of two numbers.
BINARY = {
    **{name: getattr(torch, name) for name in _PAIRS},
    "add alpha": lambda a, b: torch.add(a, b, alpha=3),
    "sub alpha": lambda a, b: torch.sub(a, b, alpha=0.5),
    "div floor": lambda a, b: a.div(b, rounding_mode="floor"),
    "div trunc": lambda a, b: a.div(b, rounding_mode="trunc"),
    "floor_divide": lambda a, b: a.detach() // b.detach(),
    "special_xlog1py": torch.special.xlog1py,
    "clamp from": lambda a, b: a.clamp(b, torch.ones(())),
    "clamp to": lambda a, b: a.clamp(-torch.ones(()), b),
    "lerp": lambda a, b: torch.lerp(a, b, 0.25),
    "lerp by": lambda a, b: torch.lerp(a, torch.ones_like(a), b),
    "addcmul": lambda a, b: torch.addcmul(torch.ones(()), a, b, value=2),
    "addcdiv": lambda a, b: torch.addcdiv(torch.ones(()), a, b, value=2),
    "where": lambda a, b: torch.where(a > b, a, b),
    "_prelu_kernel": lambda a, b: F.prelu(a[None], b)[0],
    "glu": lambda a, b: F.glu(torch.stack([a, b], 1))[:, 0],
    "mse_loss": lambda a, b: F.mse_loss(a, b, reduction="none"),
    "smooth_l1_loss": lambda a, b: F.smooth_l1_loss(a, b, reduction="none", beta=0.5),
    "huber_loss": lambda a, b: F.huber_loss(a, b, reduction="none", delta=0.5),
    "soft_margin_loss": lambda a, b: F.soft_margin_loss(a, b.detach(), reduction="none"),
    "binary_cross_entropy": lambda a, b: F.binary_cross_entropy(
        a.nan_to_num().clamp(0, 1), b.nan_to_num().clamp(0, 1), reduction="none"
    ),
    "binary_cross_entropy_with_logits": lambda a, b: F.binary_cross_entropy_with_logits(
        a, b, reduction="none"
    ),
    "bucketize": lambda a, b: torch.bucketize(a, torch.tensor([-1.0, 0.0, 0.0, 3.0]), right=True),
    "searchsorted": lambda a, b: torch.searchsorted(torch.tensor([-1.0, 0.0, 0.0, 3.0]), a),
}

_ORDERS = (0, 1, 2, 3, 1.5, 0.5, -1, math.inf, -math.inf)
BY_GAPS = "donot_use_mm_for_euclid_dist"

# Of each row of a matrix, which has three entries.
ROWS = {
    "sort": lambda x: (*x.sort(), *x.sort(descending=True)),
    **{
        name: lambda x, name=name: getattr(torch, name)(x, 1)
        for name in """
            sum nansum mean prod max min amax amin argmax argmin any all count_nonzero logsumexp var
            std var_mean std_mean cumsum cumprod cummax cummin logcumsumexp
        """.split()
    },
    **{f"linalg_vector_norm {p}": lambda x, p=p: torch.linalg.norm(x, p, 1) for p in _ORDERS},
    "norm": lambda x: aten.norm(x, 2, [1]),
    "var biased": lambda x: x.var(1, correction=0, keepdim=True),
    "_softmax": lambda x: x.softmax(1),
    "_log_softmax": lambda x: x.log_softmax(1),
    "_safe_softmax": lambda x: aten._safe_softmax(x, 1),
    **{
        f"_cdist_forward {p}": lambda x, p=p: torch.cdist(
            x, torch.tensor([[0.0, 1, 1]]), p, BY_GAPS
        )
        for p in (1, 2, 3)
    },
}

# Of x and y, of shape (4, 3), and of i, which is [2, 0, 2, 1]. These only move or choose entries.
MOVING = {
    "alias": lambda x, y, i: aten.alias(x),
    "view": lambda x, y, i: (x.view(2, -1), x.view(4, 1, 3), x.t().reshape(2, 6)),
    "_reshape_alias": lambda x, y, i: aten._reshape_alias(x, [6, 2], [2, 1]),
    "_unsafe_view": lambda x, y, i: aten._unsafe_view(x, [-1]),
    "select": lambda x, y, i: (x[-1], x[:, 1], x[2, 0]),
    "slice": lambda x, y, i: (x[1:], x[:-1:2, 1:9], x[3:1], x[-9:][1::2][1:]),
    "unbind": lambda x, y, i: x.unbind(1),
    "split": lambda x, y, i: (*x.split(3), *x.chunk(2, 1)),
    "split_with_sizes": lambda x, y, i: x.split([1, 0, 3]),
    "unsafe_split": lambda x, y, i: x.unsafe_chunk(2),
    "unsafe_split_with_sizes": lambda x, y, i: x.unsafe_split_with_sizes([1, 2], 1),
    "squeeze": lambda x, y, i: (x[:1, :1].squeeze(), x[:1].squeeze((0, 1)), x[0, 0].squeeze(0)),
    "unsqueeze": lambda x, y, i: (x.unsqueeze(-1), x.clone().unsqueeze_(1)),
    "permute": lambda x, y, i: x.view(2, 2, 3).permute(2, 0, 1),
    "transpose": lambda x, y, i: x.view(2, 2, 3).transpose(-1, 0),
    "t": lambda x, y, i: (x.t(), x[0].t(), x.clone().t_()),
    "expand": lambda x, y, i: x[:, :1].expand(2, -1, 5),
    "diagonal": lambda x, y, i: (x.diagonal(), x.diagonal(-2), x.view(2, 2, 3).diagonal(1, 0, 2)),
    "diagonal_copy": lambda x, y, i: torch.diagonal_copy(x, 1),
    "diag_embed": lambda x, y, i: (x[0].diag(), x.diag_embed(1), x.diag_embed(-1, 2, 0)),
    "unfold": lambda x, y, i: (x.unfold(0, 2, 1), x.flatten().unfold(0, 3, 4)),
    "cat": lambda x, y, i: (torch.cat([x, torch.tensor([]), y], -1), torch.cat([x[0], i])),
    "stack": lambda x, y, i: torch.stack([x, y], -1),
    "repeat": lambda x, y, i: (x.repeat(2, 1, 2), x.repeat_interleave(2, 1)),
    "flip": lambda x, y, i: x.flip(0, -1),
    "roll": lambda x, y, i: (x.roll(5), x.roll((1, -1), (0, 1))),
    "constant_pad_nd": lambda x, y, i: F.pad(x, (1, -1, -1, 2), value=3),
    **{
        f"{name}_pad{count}d": lambda x, y, i, mode=mode, count=count: F.pad(
            x.view(1, *[(6, 2), (2, 3, 2), (1, 2, 3, 2)][count - 1]),
            (1, 0, 2, 1, 0, 1)[: 2 * count],
            mode,
        )
        for name, mode in [("reflection", "reflect"), ("replication", "replicate")]
        for count in (1, 2, 3)
    },
    "block_diag": lambda x, y, i: torch.block_diag(x, y[0], y[1, 1], i[:, None]),
    "tril": lambda x, y, i: x.tril(-1),
    "triu": lambda x, y, i: x.triu(1),
    "select_scatter": lambda x, y, i: x.select_scatter(y[0], 0, 2),
    "slice_scatter": lambda x, y, i: x.slice_scatter(y[:2], 0, 1, None, 2),
    "diagonal_scatter": lambda x, y, i: x.diagonal_scatter(y[0], -1),
    "copy": lambda x, y, i: (x.clone().copy_(y[0]), x.clone().copy_(i[:, None])),
    "fill": lambda x, y, i: (x.clone().fill_(y[0, 0]), x.clone().fill_(2)),
    "zero": lambda x, y, i: x.clone().zero_(),
    "index": lambda x, y, i: (x[i], x[:, i - 3], x[i, i], x[i[:, None], i], x[[0, 3]]),
    "index apart": lambda x, y, i: x.view(2, 3, 2)[i % 2, :, i // 2],
    "index by a known mask": lambda x, y, i: x[~torch.eye(4, 3, dtype=torch.bool)],
    "index by one number": lambda x, y, i: (x[i[0]], x[1:, i[1]], x[i[0], i[3]], x[..., i[0], i]),
    "index_put": lambda x, y, i: (x.index_put((i,), y), x.index_put((i - 3, i), y[0, 0])),
    "_index_put_impl": lambda x, y, i: aten._index_put_impl_(x.clone(), [i], y, True, True),
    "index_put adding": lambda x, y, i: x.index_put((i,), y, accumulate=True),
    "index_put by a mask": lambda x, y, i: (
        x.index_put((y > 0,), y[0, 0]),
        x.index_put((i > 0,), y[0]),
    ),
    "index_select": lambda x, y, i: (x.index_select(1, i), x.index_select(0, i[0])),
    "index_add": lambda x, y, i: (x.index_add(0, i, y, alpha=2), x.index_add(1, i[:3], y)),
    "index_copy": lambda x, y, i: x.index_copy(0, i[1:], y[1:]),
    "index_fill": lambda x, y, i: (x.index_fill(0, i - 3, 2), x.index_fill(1, i[:3], y[0, 0])),
    "gather": lambda x, y, i: (x.gather(1, i[:, None]), x.gather(0, i.view(2, 2))),
    "take": lambda x, y, i: x.take(i.view(2, 2) * 3 - 4),
    "embedding": lambda x, y, i: (F.embedding(i.view(2, 2), x), F.embedding(i, y, padding_idx=2)),
    "scatter": lambda x, y, i: (x.scatter(0, i.view(2, 2), y[:2, :2]), x.scatter(1, i[:, None], 7)),
    "scatter_add": lambda x, y, i: x.scatter_add(0, i[:, None].expand(4, 3), y),
    **{
        f"scatter_reduce {how} {keeps}": lambda x, y, i, how=how, keeps=keeps: x.scatter_reduce(
            0, i[:, None].expand(4, 3), y, how, include_self=keeps
        )
        for how in ("sum", "mean", "amax", "amin")
        for keeps in (True, False)
    },
    "fill the diagonal": lambda x, y, i: (
        x.clone().fill_diagonal_(7),
        y.T.clone().fill_diagonal_(0),
    ),
    "bincount": lambda x, y, i: (i.bincount(minlength=5), i.bincount(x[:, 0].detach(), 3)),
    "max of all": lambda x, y, i: (x.max(), y.max(0, keepdim=True)[0], x[0, 0].max(0)[1]),
    "min of all": lambda x, y, i: (x.min(), x.argmin()),
    "trace": lambda x, y, i: x.trace(),
    "nll_loss_forward": lambda x, y, i: (
        F.nll_loss(x, i),
        F.nll_loss(x, i, torch.tensor([1.0, 2, 3]), ignore_index=0),
        F.nll_loss(y, i, ignore_index=2, reduction="none"),
        F.nll_loss(y[0], i[0], reduction="sum"),
    ),
    "nll_loss_forward of none": lambda x, y, i: F.nll_loss(x, i * 0 - 100),
    "nll_loss2d_forward": lambda x, y, i: F.nll_loss(x.view(2, 3, 2), i.view(2, 2)),
}


def whole(x):
    """Whole numbers, which often tie, with a slope of 1."""
    return x.detach().round() + (x - x.detach())


def shifts(f, i):
    counts = torch.tensor([-1, 0, 1, 6, 7, 8, 30, 31, 32, 62, 63, 64])[:, None]
    numbers = (i - 1) * (2**62 + 2**30 + 77)
    kinds = torch.uint8, torch.int8, torch.int32, torch.int64
    return [f(numbers.to(kind), counts.to(kind)) for kind in kinds]


def positive(x):
    return x.T @ x + torch.eye(x.shape[1])


def large(x, y):
    """A positive definite matrix that goes to LAPACK."""
    return positive(torch.cat([x, y, x * y], 1))


def lower(x):
    return x[:3] + 3 * torch.eye(3)


# Of the same arguments. These mix entries, so that one NaN spreads in an order of PyTorch's own.
MIXING = {
    "dot": lambda x, y, i: x[0] @ y[1],
    "vdot": lambda x, y, i: x[0].vdot(y[1]),
    "mv": lambda x, y, i: (x @ y[0], x[:, 0] @ y, x.view(2, 2, 3) @ y[0]),
    "mm": lambda x, y, i: (x @ y.T, x.view(2, 2, 3) @ y.T, i[None] @ i[:, None]),
    "bmm": lambda x, y, i: torch.einsum("abc,adc->bda", x.view(2, 2, 3), y.view(2, 2, 3)),
    "bmm merged": lambda x, y, i: torch.einsum("abc,bcd->ad", x.view(2, 2, 3), y.view(2, 3, 2)),
    "addmm": lambda x, y, i: (
        F.linear(x.view(2, 2, 3), y, x[:, 0]),
        torch.addmm(x[:, :1], x, y.T, beta=2, alpha=3),
        torch.addmm(torch.tensor(math.nan), x, y.T, beta=0),
    ),
    "addmv": lambda x, y, i: torch.addmv(x[:, 0], x, y[0], alpha=2),
    "addr": lambda x, y, i: torch.addr(x, x[:, 0], y[0], beta=0.5),
    "baddbmm": lambda x, y, i: torch.baddbmm(x[0, :2], x.view(2, 2, 3), y.view(2, 3, 2)),
    "addbmm": lambda x, y, i: torch.addbmm(x[0, :2], x.view(2, 2, 3), y.view(2, 3, 2)),
    "_trilinear": lambda x, y, i: F.bilinear(x[:, :2], y, x.view(2, 2, 3), y[0, :2]),
    "linalg_cross": lambda x, y, i: (x.cross(y[:1], 1), torch.linalg.cross(x.T, y.T, dim=0)),
    "dist": lambda x, y, i: (x.dist(y), x.dist(x * 1, 3)),
    "_euclidean_dist": lambda x, y, i: torch.cdist(x, y + 5, 2, "use_mm_for_euclid_dist"),
    "_pdist_forward": lambda x, y, i: (F.pdist(x), F.pdist(y, 1)),
    "sum of all": lambda x, y, i: (x.sum(), x[0, 0].sum(0), (x > 0).sum(0), x.sum((0, 1), True)),
    "sum of none": lambda x, y, i: (x[:0].sum(0), x[:0].mean(), x[:0].prod(), (x[:0] > 0).all()),
    "std of equals": lambda x, y, i: (x * 0 + 0.1).std(1) + x.std(),
    "multi_margin_loss": lambda x, y, i: (
        F.multi_margin_loss(x, i),
        F.multi_margin_loss(y, i, 2, 0.5, torch.tensor([1.0, 2, 3]), reduction="none"),
    ),
    "mse_loss reduced": lambda x, y, i: (F.mse_loss(x, y), F.mse_loss(x, y, reduction="sum")),
    "binary_cross_entropy weighted": lambda x, y, i: F.binary_cross_entropy(
        x.sigmoid(), y.sigmoid(), torch.tensor([1.0, 2, 3])
    ),
    "binary_cross_entropy_with_logits weighted": lambda x, y, i: F.binary_cross_entropy_with_logits(
        x, y.sigmoid(), i[:, None] + 1.0, pos_weight=torch.tensor([1.0, 2, 3])
    ),
    "native_layer_norm": lambda x, y, i: (
        F.layer_norm(x, [3], y[0], y[1]),
        F.layer_norm(y, [4, 3]),
    ),
    "native_group_norm": lambda x, y, i: F.group_norm(x[None], 2, y[:, 0], y[:, 1]),
    "native_batch_norm": lambda x, y, i: (
        F.batch_norm(x, None, None, y[0], y[1], training=True),
        F.batch_norm(x, y[2].detach(), y[3].detach().exp(), y[0], y[1]),
    ),
    "_weight_norm_interface": lambda x, y, i: torch._weight_norm(x, y[:, :1], 0),
    "linalg_cholesky_ex": lambda x, y, i: (
        torch.linalg.cholesky(positive(x) + y[:3] / 9),
        *torch.linalg.cholesky_ex(positive(x) + y[:3] / 9, upper=True, check_errors=True),
    ),
    "_linalg_check_errors": lambda x, y, i: torch.linalg.cholesky(large(x, y)),
    "linalg_solve_triangular": lambda x, y, i: (
        torch.linalg.solve_triangular(lower(x), y.T, upper=False),
        torch.linalg.solve_triangular(lower(x), y, upper=True, left=False, unitriangular=True),
    ),
    "cholesky_solve": lambda x, y, i: (
        torch.cholesky_solve(y.T, lower(x).tril()),
        torch.cholesky_solve(y.T, lower(x).triu(), upper=True),
    ),
    "cholesky_inverse": lambda x, y, i: torch.cholesky_inverse(lower(x).tril()),
    "_linalg_solve_ex": lambda x, y, i: (
        torch.linalg.solve(lower(x), y.T),
        torch.linalg.solve(lower(x), y, left=False),
        torch.linalg.solve(large(x, y), y[:3].flatten()),
    ),
    "linalg_inv_ex": lambda x, y, i: torch.stack([lower(x), lower(y)]).inverse(),
    "_linalg_det": lambda x, y, i: (lower(x).det(), (large(x, y) / 3).det()),
    "_linalg_slogdet": lambda x, y, i: (*(-lower(x)).slogdet(), large(x, y).logdet()),
    "tanh_backward": slope(lambda x, y, i: x.tanh()),
    "sigmoid_backward": slope(lambda x, y, i: x.sigmoid()),
    "threshold_backward": slope(lambda x, y, i: x.relu() * y),
    "hardtanh_backward": slope(lambda x, y, i: F.hardtanh(x) * y),
    "leaky_relu_backward": slope(lambda x, y, i: F.leaky_relu(x) * y),
    "elu_backward": slope(lambda x, y, i: F.selu(x) + F.elu_(x * y)),
    "softplus_backward": slope(lambda x, y, i: F.softplus(x, 2)),
    "gelu_backward": slope(lambda x, y, i: F.gelu(x) + F.gelu(x * y, approximate="tanh")),
    "silu_backward": lambda x, y, i: aten.silu_backward(x.detach(), y.detach()),
    "log_sigmoid_backward": slope(lambda x, y, i: F.logsigmoid(x)),
    "_softmax_backward_data": slope(lambda x, y, i: x.softmax(0)),
    "_log_softmax_backward_data": slope(lambda x, y, i: x.log_softmax(1)),
    "mse_loss_backward": slope(lambda x, y, i: F.mse_loss(x, y)),
    "nll_loss_backward": slope(lambda x, y, i: F.cross_entropy(x, i, torch.tensor([1.0, 2, 3]))),
    "select_backward": slope(lambda x, y, i: x[1] * y[0]),
    "slice_backward": slope(lambda x, y, i: x[::2] * y[2:]),
    "diagonal_backward": slope(lambda x, y, i: x.diagonal() * y[0]),
    "_is_all_true": lambda x, y, i: torch.distributions.Normal(x, y.exp()).log_prob(y),
    "_assert_async": lambda x, y, i: (torch._assert_async(i.min() >= 0), x)[1:],
    "is_same_size": lambda x, y, i: x * x.is_same_size(y) + y * x.is_same_size(i),
    "_has_same_storage_numel": lambda x, y, i: x * aten._has_same_storage_numel(x, y),
    "full": lambda x, y, i: (torch.full((2,), 1.5), torch.full((), 2), torch.full((1,), True)),
    "zeros": lambda x, y, i: torch.zeros(2, 3, dtype=torch.int32),
    "ones": lambda x, y, i: torch.ones(2),
    "empty": lambda x, y, i: torch.empty(3).copy_(x[0]),
    "empty_like": lambda x, y, i: torch.empty_like(x).copy_(y),
    "new_empty": lambda x, y, i: x.new_empty(3).copy_(x[0]),
    "new_empty_strided": lambda x, y, i: x.new_empty_strided((3,), (1,)).copy_(x[0]),
    "_efficientzerotensor": lambda x, y, i: torch._efficientzerotensor(3).clone(),
    "scalar_tensor": lambda x, y, i: torch.scalar_tensor(2),
    "full_like": lambda x, y, i: (torch.full_like(i, 2.5), torch.full_like(x, 1, dtype=torch.bool)),
    "new_full": lambda x, y, i: i.new_full((2,), 3),
    "new_zeros": lambda x, y, i: x.new_zeros(2),
    "new_ones": lambda x, y, i: x.new_ones(2, dtype=torch.uint8),
    "eye": lambda x, y, i: (torch.eye(2), torch.eye(2, 3, dtype=torch.int64)),
    "arange": lambda x, y, i: (torch.arange(3), torch.arange(7, 0, -3), torch.arange(0, 1, 0.3)),
    "bitwise_and": lambda x, y, i: ((x > 0) & (y > 0), i - 2 & 5),
    "bitwise_or": lambda x, y, i: ((x > 0) | (y > 0), i - 2 | 5),
    "bitwise_xor": lambda x, y, i: ((x > 0) ^ (y > 0), i - 2 ^ 5),
    "bitwise_left_shift": lambda x, y, i: shifts(torch.bitwise_left_shift, i),
    "bitwise_right_shift": lambda x, y, i: shifts(torch.bitwise_right_shift, i),
    "__lshift__": lambda x, y, i: (i << 3, 1 << i, i.clone().__ilshift__(i)),
    "__rshift__": lambda x, y, i: (i - 9 >> 1, 99 >> i, (i * 9).__irshift__(i)),
    "scatter_reduce with ties": lambda x, y, i: [
        whole(x).scatter_reduce(0, (i % 2).expand(3, 4).T, whole(y), how, include_self=keeps)
        for how in ("amax", "amin")
        for keeps in (True, False)
    ],
    "sort with ties": lambda x, y, i: (
        *whole(torch.cat([x, y]).flatten()).sort(descending=True, stable=True),
        *whole(torch.cat([x, y]).flatten()[:16]).sort(descending=True),
        *whole(torch.cat([x, y] * 2)).sort(0),
        i.argsort(descending=True),
        *(x > 0).sort(),
    ),
    "bitwise_not": lambda x, y, i: (~(x > 0), ~i, ~i.to(torch.uint8)),
    "div of integers": lambda x, y, i: (i / 2, (i - 2).div(-i - 2, rounding_mode="trunc")),
    "floor_divide of integers": lambda x, y, i: (i - 2) // (2 * i - 3),
    "remainder of integers": lambda x, y, i: ((i - 2) % (2 * i - 3), (i - 5).fmod(3)),
    "pow of integers": lambda x, y, i: (i**3, i**0.5, x[:, 0].abs() ** i),
    "mul narrow": lambda x, y, i: (i.to(torch.int8) * 100, i.to(torch.uint8) - 1),
    "add masks": lambda x, y, i: ((x > 0) + (y > 0), (x > 0) * (y > 0), (x > 0) + 1),
    "exp of integers": lambda x, y, i: (i.exp(), i.floor(), i.abs(), (i - 1).sign(), i.cumsum(0)),
}
