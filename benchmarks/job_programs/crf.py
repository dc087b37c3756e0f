"""A conditional random field over padded sentences, with a Python loop over their words."""

import torch


def loss(emissions, transitions, tags, is_word):
    sentences = torch.arange(len(tags))
    forward, gold = emissions[:, 0], emissions[sentences, 0, tags[:, 0]]
    for word in range(1, tags.shape[1]):
        scores = forward[:, :, None] + transitions + emissions[:, word, None]
        forward = torch.where(is_word[:, word, None], scores.logsumexp(1), forward)
        previous, tag = tags[:, word - 1], tags[:, word]
        step = transitions[previous, tag] + emissions[sentences, word, tag]
        gold = gold + step * is_word[:, word]
    return (forward.logsumexp(1) - gold).mean()


def arguments(words=128, sentences=16, kinds=17):
    torch.manual_seed(0)
    lengths = torch.randint(words // 2, words + 1, (sentences, 1))
    emissions, transitions = torch.randn(sentences, words, kinds), torch.randn(kinds, kinds) / 10
    tags = torch.randint(kinds, (sentences, words))
    return emissions, transitions, tags, torch.arange(words) < lengths
