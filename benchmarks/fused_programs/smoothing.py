"""Holt's exponential smoothing of several series, as a Python loop that writes in place."""

import torch


def loss(rates, series):
    quick, slow = torch.sigmoid(rates)
    level, trend = series[0], series[1] - series[0]
    forecasts = torch.zeros_like(series)
    for t in range(1, len(series)):
        forecasts[t] = level + trend
        surprise = series[t] - (level + trend)
        level, trend = level + trend + quick * surprise, trend + slow * quick * surprise
    return torch.mean((forecasts[1:] - series[1:]) ** 2)


def arguments():
    generator = torch.Generator().manual_seed(0)
    return torch.zeros(2, 16), torch.randn(200, 16, generator=generator).cumsum(0)


RIVALS = ["torch-reverse"]  # torch.compile takes minutes over so long a loop
