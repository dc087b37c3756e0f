"""`autograd.Function`, checkpoints, hooks, and gradients that a loss takes itself."""

import inspect

import pytest
import torch
from torch import nn
from torch.autograd import Function
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import CheckpointFunction
from torch_programs import assert_as_pytorch, by_pytorch, normal, traced, with_a_loss

from gradmark import UnsupportedError
from gradmark.compiler.arrays.rewrites.rolling import rolled
from gradmark.compiler.arrays.walking import in_order

X, Y = normal(4, 3), normal(4, 3, seed=1)


class Reverse(Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x

    @staticmethod
    def backward(ctx, g):
        return -ctx.strength * g, None


reverse = Reverse.apply  # looked up before any trace


class Spike(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x > 0).to(x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        g = g.clone()
        g[x.abs() > 1] = 0
        g[0] *= 2
        return g / (1 + x.abs()) ** 2


class Exponential(Function):
    """Its slope is twice the true one, so that a test can tell which was used."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x.exp()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx, g):
        return 2 * g * ctx.saved_tensors[0]


class Several(Function):
    @staticmethod
    def forward(ctx, x, name, w, shift):
        ctx.x, ctx.w = x, w
        positive = (x > 0).to(x.dtype)
        ctx.mark_non_differentiable(positive)
        return x @ w.T, x.argmax(1), (x + shift).t(), positive

    @staticmethod
    def backward(ctx, g, _, h, __):
        for_w = g.T @ ctx.x if ctx.needs_input_grad[2] else None
        return 3 * g @ ctx.w + h.T, None, for_w, h.T  # the last is summed to the shift's shape


class Doubles(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x.mul_(2))
        return x

    @staticmethod
    def backward(ctx, g):
        return 5 * g


class Recomputes(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(ctx, g):
        with torch.enable_grad():
            x = ctx.saved_tensors[0].detach().requires_grad_()
            return torch.autograd.grad(x.tanh().softmax(1), x, g)


def dirty(x, y):
    z = x + y
    Doubles.apply(z)
    return z


class ExponentialInPlace(Function):
    """It adds to its first argument, and has slopes that are not the true ones."""

    @staticmethod
    def forward(ctx, x, shift):
        ctx.mark_dirty(x.add_(shift).exp_())
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx, g):
        return 2 * g * ctx.saved_tensors[0], 3 * g


def dirty_view(x, y):
    z = x * y
    earlier = z[:, 1]
    return ExponentialInPlace.apply(z[1:], y[0]), z, earlier


def dirty_views_of_a_buffer(x, y):
    z = torch.zeros(4, 3)
    Doubles.apply(z[0].add_(x[0]))
    Doubles.apply(z.t()[1])
    ExponentialInPlace.apply(z[2], y[0])
    return z


class TellsWhatIsUsed(Function):
    @staticmethod
    def forward(ctx, x, wants_zeros):
        ctx.set_materialize_grads(wants_zeros)
        sign = x.sign()
        ctx.mark_non_differentiable(sign)
        return x * 2, x * 3, sign

    @staticmethod
    def backward(ctx, *cotangents):
        missing = sum(2**at for at, g in enumerate(cotangents) if g is None)
        return (1 + missing) * sum(g for g in cotangents if g is not None), None


class Blocks(Function):
    @staticmethod
    def forward(ctx, x, y):
        return x + y

    @staticmethod
    def backward(ctx, g):
        return g, None


def one_result_is_blocked(x, y):
    first, second, _ = TellsWhatIsUsed.apply(x, False)
    return Blocks.apply(first, second.sin())


class Scales(Function):
    """Its slope is whatever the function gives when the reverse pass calls it."""

    @staticmethod
    def forward(ctx, x, slope):
        ctx.slope = slope
        return x.sin()

    @staticmethod
    def backward(ctx, g):
        with torch.enable_grad():
            return g * ctx.slope(), None


def a_tensor_changes_later(x, y):
    slope = torch.ones(3)
    z = Scales.apply(Scales.apply(x, lambda: slope), lambda: slope)
    slope.mul_(z[0].detach() + y[0].detach())
    return z


def a_list_changes_later(x, y):
    states = [x]
    for _ in range(3):
        states.append(Scales.apply(states[-1] * y, lambda: len(states) * states[-1]))
    return states[-1]


def rules_change_a_list(x, y):
    slopes = [2.0, 3.0, 5.0, 7.0]
    first, second = Scales.apply(x, slopes.pop), Scales.apply(y, slopes.pop)
    Scales.apply(y, slopes.pop)  # which the gradient never comes to
    return first * len(slopes), second


def forces(x, y):
    x = x.detach().requires_grad_()
    (slope,) = torch.autograd.grad((x * y).tanh().norm(dim=1).sum(), x, create_graph=True)
    return slope


def a_gradient_without_its_graph(x, y):
    return torch.autograd.grad((x * y).exp().sum(), x)[0] * y


def through_a_function_twice(x, y):
    return torch.autograd.grad(Exponential.apply(x * y).sum(), x, create_graph=True)


def through_a_write_twice(x, y):
    z = x.sin()
    z[1] = z[0].exp() * y[0]
    return torch.autograd.grad((z * z)[[0, 1, 1]].sum(), x, create_graph=True)


CASES = {
    "attributes": lambda x, y: Reverse.apply(x * y, 0.5) * x + Reverse.apply(y, 2),
    "writes to its cotangent": lambda x, y: Spike.apply(x * y) * y,
    "setup_context": lambda x, y: Exponential.apply(Exponential.apply(x / 9)),
    "several results": lambda x, y: Several.apply(x, "name", y, y[0]),
    "one result used": lambda x, y: Several.apply(x, "name", y.detach(), y[0])[2],
    "of data": lambda x, y: Spike.apply(x.detach()) * y,
    "mark_dirty": dirty,
    "a dirty view": dirty_view,
    "dirty views of a buffer": dirty_views_of_a_buffer,
    "None for the first": lambda x, y: TellsWhatIsUsed.apply(x, False)[1:],
    "None for the second": lambda x, y: TellsWhatIsUsed.apply(x, False)[0],
    "zeros for the second": lambda x, y: TellsWhatIsUsed.apply(x, True)[0],
    "a cotangent of zero": lambda x, y: [z.round() + z for z in TellsWhatIsUsed.apply(x, False)],
    "None from a later rule": one_result_is_blocked,
    "a tensor changes later": a_tensor_changes_later,
    "a list changes later": a_list_changes_later,
    "rules change a list": rules_change_a_list,
    "autograd in backward": lambda x, y: Recomputes.apply(x * y),
    "forces": forces,
    "no graph": a_gradient_without_its_graph,
    "function twice": through_a_function_twice,
    "write twice": through_a_write_twice,
}
# PyTorch imports Dynamo for these, which takes seconds.
TRANSFORMS = {
    "grad": lambda x, y: torch.func.grad(lambda x: Exponential.apply(x * y).sum())(x),
    "vmap": lambda x, y: torch.vmap(lambda a, b: Exponential.apply(a) @ b)(x, y),
    "jacrev": lambda x, y: torch.func.jacrev(lambda a: (y @ a).tanh())(x[0]),
    "jvp": lambda x, y: torch.func.jvp(lambda a: (a * y).sin().sum(1), (x,), (y * 2,)),
    "hessian": lambda x, y: torch.func.hessian(lambda a: (y @ a).exp().sum())(x[0]),
    "checkpoint": lambda x, y: torch.utils.checkpoint.checkpoint(
        lambda a: Spike.apply(a * y) * a.tanh(), x, use_reentrant=False
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_does_as_pytorch(name):
    assert_as_pytorch(CASES[name], X, Y)


@pytest.mark.slow
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_inside_a_loss(name):
    assert_as_pytorch(TRANSFORMS[name], X, Y)


def test_an_alias_of_apply_keeps_its_rule_or_is_refused():
    def f(x):
        return reverse(x * x, 0.5)

    if inspect.isbuiltin(reverse):  # as in newer versions of PyTorch
        with pytest.raises(UnsupportedError, match=r"an alias of Reverse\.apply"):
            traced(with_a_loss(f), [X])
    else:
        assert_as_pytorch(f, X)


def test_a_reentrant_checkpoint_is_its_function():
    def plain(x, y):
        return (x * y).tanh()

    def checkpointed(x, y):
        return CheckpointFunction.apply(lambda x: plain(x, y), True, x)

    assert_as_pytorch(checkpointed, X, Y, reference=plain)


def test_a_saved_tensor_that_is_changed_is_an_error_as_in_pytorch():
    def f(x):
        z = x * 2
        return Spike.apply(z) + z.mul_(3)

    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        by_pytorch(f, [X], 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        traced(with_a_loss(f), [X])


def test_a_loop_with_a_rule_rolls_up():
    def f(w, x):
        h = w
        for row in x:
            h = 0.9 * h + row * w - Spike.apply(h - 1)
        return [h.sum()]

    sizes = [len(in_order(rolled(traced(f, [X, normal(n, 3)], 1)))) for n in (40, 80)]
    assert sizes[0] == sizes[1]


class Clips(Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, g):
        return g.clamp(-1, 1)


class Sorts(Clips):
    @staticmethod
    def backward(ctx, g):
        return g.topk(3).values


class DoublesItsSecond(Blocks):
    @staticmethod
    def forward(ctx, x, y):
        ctx.mark_dirty(y.mul_(2))
        return y


class Shares(Function):
    @staticmethod
    def forward(ctx, x, cotangents):
        ctx.cotangents = cotangents
        return x.clone()

    @staticmethod
    def backward(ctx, g):
        ctx.cotangents.append(g)
        return g * ctx.cotangents[0] if len(ctx.cotangents) > 1 else g, None


def shares_a_cotangent(x):
    cotangents = []
    return Shares.apply(Shares.apply(x, cotangents), cotangents)


def with_a_hook(x):
    z = x * 2
    z.register_hook(lambda g: -g)
    return z


def with_a_modules_hook(method):
    module = nn.Tanh()
    getattr(module, method)(lambda module, inputs, outputs: (-inputs[0],))
    return module


def with_saved_tensors_rounded(x):
    with torch.autograd.graph.saved_tensors_hooks(torch.round, lambda x: x):
        return x * x


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: Clips.apply(x), "custom rule of Clips, which is not linear"),
        (lambda x: Sorts.apply(x), "custom rule of Sorts, as it has PyTorch's topk"),
        (lambda x: DoublesItsSecond.apply(x, (x * 2)[1:]), "a view that is not its first"),
        (shares_a_cotangent, "reads the cotangent of another"),
        (with_a_hook, "a hook on a tensor's gradient"),
        (with_a_modules_hook("register_full_backward_hook"), "backward hook"),
        (with_a_modules_hook("register_backward_hook"), "backward hook"),
        (with_saved_tensors_rounded, "hooks on the tensors that autograd saves"),
        (lambda x: x.sum().backward(), "backward"),
    ],
)
def test_what_would_change_the_gradient_unseen_is_refused(f, words):
    with pytest.raises(UnsupportedError, match=words):
        traced(with_a_loss(f), [X])
    assert "apply" not in vars(Function.__base__)
