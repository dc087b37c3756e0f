"""Each module's `input`, as the protocol has it, and the inputs of our problem that it becomes."""

from typing import Annotated, Any

import msgspec
import numpy as np

from gradmark.problems import gmm
from gradmark.problems.definition import Inputs
from gradmark.problems.errors import ProblemError
from gradmark.problems.gradbench import ba, det, ht
from gradmark.problems.inputs.values import NumpyArray

Count = Annotated[int, msgspec.Meta(ge=1)]
Vector = list[float]
Matrix = list[list[float]]


def _fits(length: int, wanted: int | None) -> bool:
    return length > 0 if wanted is None else length == wanted


def _array(name: str, numbers: Any, *shape: int | None, dtype: type = float) -> NumpyArray:
    """None in `shape` stands for any length above zero."""
    try:
        array: NumpyArray = np.array(numbers, dtype)
    except ValueError:
        raise ProblemError(f"the rows of {name} differ in length: make them equal") from None
    if array.ndim != len(shape) or not all(map(_fits, array.shape, shape)):
        wanted = " × ".join("1 or more" if each is None else str(each) for each in shape)
        raise ProblemError(f"{name} has the shape {array.shape}: give it {wanted} numbers")
    return array


def _indices(name: str, numbers: Any, count: int, *shape: int | None) -> NumpyArray:
    """JAX would silently clamp one that is out of range."""
    array = _array(name, numbers, *shape, dtype=int)
    if array.min() < 0 or array.max() >= count:
        raise ProblemError(f"{name} has an index out of range: use 0 to {count - 1}")
    return array


class Input(msgspec.Struct, kw_only=True):
    min_runs: int = 1
    min_seconds: float = 0.0

    def for_problem(self) -> Inputs:
        raise NotImplementedError

    @classmethod
    def decode(cls, text: bytes) -> "Input":
        return msgspec.json.decode(text, type=cls)


class Hello(Input):
    x: float

    @classmethod
    def decode(cls, text: bytes) -> Input:
        return cls(msgspec.json.decode(text, type=float))  # the one input that is no object

    def for_problem(self) -> Inputs:
        return {"x": np.array(self.x)}


class Lse(Input):
    x: Vector

    def for_problem(self) -> Inputs:
        return {"x": _array("x", self.x, None)}


class Llsq(Input):
    x: Vector
    n: Annotated[int, msgspec.Meta(ge=2)]

    def for_problem(self) -> Inputs:
        return {"x": _array("x", self.x, None), "n": self.n}


class Ode(Input):
    x: Vector
    s: Count

    def for_problem(self) -> Inputs:
        return {"x": _array("x", self.x, None), "steps": self.s}


class Det(Input):
    A: Vector
    ell: Annotated[int, msgspec.Meta(ge=1, le=det.MAX_ROWS)]

    def for_problem(self) -> Inputs:
        return {"matrix": _array("A", self.A, self.ell**2).reshape(self.ell, self.ell)}


class Kmeans(Input):
    points: Matrix
    centroids: Matrix

    def for_problem(self) -> Inputs:
        points = _array("points", self.points, None, None)
        centroids = _array("centroids", self.centroids, None, points.shape[1])
        return {"centroids": centroids, "points": points}


class Gmm(Input):
    d: Count
    k: Count
    n: Count
    m: Annotated[int, msgspec.Meta(ge=0)]
    gamma: Annotated[float, msgspec.Meta(gt=0)]
    x: Matrix
    alpha: Vector
    mu: Matrix
    q: Matrix
    lower: Matrix = msgspec.field(name="l")

    def for_problem(self) -> Inputs:
        d, k = self.d, self.k
        return {
            "alpha": _array("alpha", self.alpha, k),
            "mu": _array("mu", self.mu, k, d),
            "q": _array("q", self.q, k, d),
            "lower": _array("l", self.lower, k, d * (d - 1) // 2),
            "x": _array("x", self.x, self.n, d),
            **gmm.layout(d),
            "m": self.m,
            "gamma": np.array(self.gamma),
        }


class Lstm(Input):
    main_params: Matrix
    extra_params: Matrix
    state: Matrix
    sequence: Annotated[Matrix, msgspec.Meta(min_length=2)]

    def for_problem(self) -> Inputs:
        sequence = _array("sequence", self.sequence, None, None)
        layers, bits = max(1, len(self.main_params) // 2), sequence.shape[1]
        gates = _array("main_params", self.main_params, 2 * layers, 4 * bits)
        return {
            "gates": gates.reshape(layers, 2, 4, bits),
            "ends": _array("extra_params", self.extra_params, 3, bits),
            "state": _array("state", self.state, 2 * layers, bits).reshape(layers, 2, bits),
            "sequence": sequence,
        }


class Ba(Input):
    n: Count
    m: Count
    p: Count
    cam: Vector
    x: Vector
    w: float
    feat: Vector

    def for_problem(self) -> Inputs:
        """The copies are real arrays, so no backend can tell that they are copies."""
        return {
            "cameras": np.tile(_array("cam", self.cam, len(ba.USUAL_CAMERA)), (self.n, 1)),
            "points": np.tile(_array("x", self.x, 3), (self.m, 1)),
            "weights": np.full(self.p, self.w),
            "features": np.tile(_array("feat", self.feat, 2), (self.p, 1)),
            "camera_of": np.arange(self.p) % self.n,
            "point_of": np.arange(self.p) % self.m,
        }


class _HandModel(msgspec.Struct):
    parents: Annotated[list[int], msgspec.Meta(min_length=ht.MIN_BONES)]
    base_relatives: list[Matrix]
    inverse_base_absolutes: list[Matrix]
    base_positions: Matrix
    weights: Matrix
    triangles: list[list[int]]
    is_mirrored: bool

    def as_hand(self) -> ht.Hand:
        if any(parent >= bone for bone, parent in enumerate(self.parents)):
            raise ProblemError("parents has a bone before its parent: put each parent first")
        bones, positions = len(self.parents), _array("base_positions", self.base_positions, None, 4)
        return {
            "parents": self.parents,
            "relatives": _array("base_relatives", self.base_relatives, bones, 4, 4),
            "inverses": _array("inverse_base_absolutes", self.inverse_base_absolutes, bones, 4, 4),
            "positions": positions,
            "weights": _array("weights", self.weights, len(positions), bones),
            "is_mirrored": self.is_mirrored,
        }


class _HandData(msgspec.Struct):
    model: _HandModel
    correspondences: list[int]
    points: Matrix


class Ht(Input):
    theta: Vector
    us: Matrix
    data: _HandData

    def for_problem(self) -> Inputs:
        data, model = self.data, self.data.model
        points, vertices = _array("points", data.points, None, 3), len(model.base_positions)
        targets = len(model.triangles) if self.us else vertices
        return {
            "theta": _array("theta", self.theta, ht.POSE_SIZE),
            "us": _array("us", self.us, len(points), 2) if self.us else None,
            "hand": model.as_hand(),
            "triangles": _indices("triangles", model.triangles, vertices, None, 3),
            "correspondences": _indices(
                "correspondences", data.correspondences, targets, len(points)
            ),
            "points": points,
        }


class Particle(Input):
    w: float

    def for_problem(self) -> Inputs:
        return {"w": np.array([self.w])}


class Saddle(Input):
    start: Vector

    def for_problem(self) -> Inputs:
        return {"start": _array("start", self.start, 2)}
