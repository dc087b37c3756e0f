"""How good an embedding is."""

import math

import numpy as np
from sklearn.neighbors import NearestNeighbors

from gradmark.problems.inputs.values import NumpyArray


def global_score(embedding: NumpyArray, points: NumpyArray) -> float | None:
    """1 for PCA, whose linear map back to the points is the best. None if that map is exact."""
    centred = np.asarray(points - points.mean(axis=0), float)
    basis = np.linalg.qr(np.asarray(embedding - embedding.mean(axis=0), float)).Q
    spectrum = np.linalg.eigvalsh(centred.T @ centred)[::-1]
    least = spectrum[embedding.shape[1] :].sum()
    if least <= 1e-12 * spectrum.sum():
        return None
    residual = spectrum.sum() - np.square(basis.T @ centred).sum()
    return math.exp(-(residual - least) / least)


def neighbour_accuracy(embedding: NumpyArray, labels: NumpyArray) -> float:
    """The share of points whose nearest other point has their label."""
    nearest = NearestNeighbors(n_neighbors=1).fit(embedding).kneighbors(return_distance=False)
    return float(np.mean(labels[nearest[:, 0]] == labels))
