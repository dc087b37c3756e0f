"""The energy of a chain of atoms: bonds, angles, torsions, and Lennard-Jones between far ones."""

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)


def dot(a, b):
    return (a * b).sum(-1)


def length(a):
    return jnp.linalg.norm(a, axis=-1)


def loss(atoms, bonds, angles, torsions, are_far):
    stretch = length(atoms[bonds[:, 1]] - atoms[bonds[:, 0]]) - 1.5

    left, right = (atoms[angles[:, end]] - atoms[angles[:, 1]] for end in (0, 2))
    bend = jnp.arccos(jnp.clip(dot(left, right) / (length(left) * length(right)), -1, 1)) - 1.9

    first, axis, last = (atoms[torsions[:, k + 1]] - atoms[torsions[:, k]] for k in range(3))
    before, after = jnp.cross(first, axis), jnp.cross(axis, last)
    twist = jnp.arctan2(length(axis) * dot(first, after), dot(before, after))

    offsets = atoms[:, None] - atoms
    attraction = (1 / jnp.where(are_far, dot(offsets, offsets), 1.0)) ** 3
    pairs = jnp.where(are_far, attraction**2 - attraction, 0.0)
    bonded = 300 * (stretch**2).sum() + 50 * (bend**2).sum() + 1.4 * (1 + jnp.cos(3 * twist)).sum()
    return bonded + 0.4 * pairs.sum()


def arguments(count=300):
    index = np.arange(count)
    helix = np.stack([1.1 * np.cos(1.5 * index), 1.1 * np.sin(1.5 * index), 0.7 * index], axis=1)
    atoms = helix + np.random.default_rng(0).normal(0, 0.05, helix.shape)
    groups = [index[: count - size + 1, None] + np.arange(size) for size in (2, 3, 4)]
    return tuple(map(jnp.asarray, (atoms, *groups, index > index[:, None] + 3)))
