"""`python examples/accelerate_torch.py`: move one cloud of points onto another, in PyTorch."""

import torch

import gradmark


def loss(model, source, target):
    squares = (model(source)[:, None] - target).square().sum(-1)
    return squares.min(0).values.mean() + squares.min(1).values.mean()


torch.manual_seed(0)
model = torch.nn.Linear(3, 3)
source = torch.randn(500, 3)
target = source * torch.tensor([2.0, 1.0, 0.5]) + 1

loss = gradmark.accelerate(loss, model, source, target)
print(loss.report)

optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
for step in range(151):
    optimiser.zero_grad()
    value = loss(model, source, target)
    value.backward()
    optimiser.step()
    if step % 50 == 0:
        print(f"step {step}: loss {value.item():.4f}")
