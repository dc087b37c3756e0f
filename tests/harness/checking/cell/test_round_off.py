"""An error passes as round-off only if the problem's own function suffers as much in that dtype."""

HALF = """
import torch, gradmark

class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, g):
        [x] = ctx.saved_tensors
        slope = 3 * x * x * g
        if x.dtype == torch.bfloat16:
            slope[::25] = 0
        return slope

def inputs(rng):
    return {"x": torch.tensor(rng.uniform(1, 2, 250))}

@gradmark.problem(inputs, wrt="x")
def sound(x):
    return (x**3).mean()

sound.variant(name="skips_entries", using="torch")(lambda x: Cube.apply(x).mean())

@gradmark.problem(inputs, wrt="x")
def faulty_itself(x):
    return Cube.apply(x).mean()

faulty_itself.variant(name="alike", using="torch")(lambda x: Cube.apply(x).sum() / len(x))

@gradmark.problem(inputs, wrt="x")
def cancels(x):
    return (((x + 100) - 101) ** 2).mean()

cancels.variant(name="summed", using="torch")(lambda x: (((x + 100) - 101) ** 2).sum() / len(x))
"""

STEPS = """
import torch, gradmark

def inputs(rng):
    return {"w": [torch.tensor(rng.normal(size=n)) for n in (8, 300)]}

def take(w, frozen=0):
    shift, x = w = [each.detach().requires_grad_() for each in w]
    rows = x[:, None] + shift
    loss = ((rows - rows.mean(0)) ** 2).sum()  # the shift's gradient is nothing but round-off
    slopes = torch.autograd.grad(loss, w)
    new = [(each - 0.01 * g / (g.abs() + 1e-8)).detach() for each, g in zip(w, slopes)]
    new[1][:frozen] = x.detach()[:frozen]
    return loss, new

@gradmark.problem(inputs, wrt="w")
def step(w):
    return take(w)

step.variant(name="same", using="torch")(lambda w: take(w))
step.variant(name="freezes", using="torch")(lambda w: take(w, 10 * (w[0].dtype == torch.float32)))
"""


def statuses(project, command, status=1):
    cells = project.by("variant", f"check --backend torch-reverse --problem {command}", status)
    return {name: cell["status"] for name, cell in cells.items()}


def test_a_fault_of_16_bits_alone_is_wrong_in_a_variant_and_in_the_problem_itself(project):
    project.write("p.py", HALF)
    found = statuses(project, "p.py:sound --dtype bfloat16")
    assert found == {"sound": "ok", "skips_entries": "wrong"}
    found = statuses(project, "p.py:faulty_itself --dtype bfloat16")
    assert found == {"faulty_itself": "wrong", "alike": "wrong"}


def test_a_large_error_that_the_own_function_shares_is_excused(project):
    project.write("p.py", HALF)
    cells = project.cells("check --problem p.py:cancels --backend torch-reverse --dtype bfloat16")
    assert [(cell["status"], cell["check"]) for cell in cells] == [("ok", "partial")] * 2
    assert all(cell["rel_error"] > 0.04 for cell in cells)


def test_round_off_in_one_array_of_a_step_does_not_hide_a_fault_in_another(project):
    project.write("p.py", STEPS)
    found = statuses(project, "p.py --op step --dtype float32")
    assert found == {"step": "ok", "same": "ok", "freezes": "wrong"}


def test_a_rule_that_loses_digits_which_the_own_function_keeps_is_wrong(project):
    project.write(
        "p.py",
        """
        import gradmark
        @gradmark.problem(lambda rng: {"x": rng.normal(size=100)}, wrt="x")
        def f(xp, x):
            return xp.sum(x * x)
        f.rule(name="cancels")(lambda xp, x: (xp.sum(x * x), (2 * x + 3e4) - 3e4))
        """,
    )
    command = "check --problem p.py --backend numpy-rule --dtype float32"
    [cell] = project.cells(command, 1)
    assert "It is right in float64" in cell["reason"]
    assert project.cells(f"{command} --tolerance 0.01")[0]["check"] == "full"


def test_another_value_in_float32_alone_is_wrong_if_the_own_function_has_the_right_one(project):
    source = """
    @sound.variant(using="torch")
    def drops_entries(x):
        return (x**3)[20 * (x.dtype == torch.float32) :].sum() / len(x)
    """
    project.write("p.py", HALF, source)
    found = statuses(project, "p.py:sound --variant drops_entries --dtype float32")
    assert found == {"drops_entries": "wrong"}
