"""Seven of the built-in problems in plain TensorFlow, to compare with its cells' times."""

import math
import os

import tensorflow as tf

tf.config.threading.set_intra_op_parallelism_threads(int(os.environ.get("OMP_NUM_THREADS", "1")))
tf.config.threading.set_inter_op_parallelism_threads(1)


def trimap(Y, i, j, k, w):
    anchor = tf.gather(Y, i)
    near, far = anchor - tf.gather(Y, j), anchor - tf.gather(Y, k)
    a = 1 + tf.reduce_sum(near * near, axis=1)
    b = 1 + tf.reduce_sum(far * far, axis=1)
    return tf.reduce_mean(w * a / (a + b))


def gemm(W, x):
    product = tf.matmul(W, x)
    return tf.reduce_sum(product * product)


def contraction(W, v, layout):
    C = tf.einsum(f"{layout},jl->ik", W, v)
    return tf.reduce_sum(C * C)


def embedding(table, index, upstream):
    return tf.reduce_sum(tf.nn.embedding_lookup(table, index) * upstream)


def repeat(step, state, count):
    """XLA can reverse only a loop that has `maximum_iterations`."""
    _, last = tf.while_loop(
        lambda t, _: t < count,
        lambda t, state: (t + 1, step(t, state)),
        (0, state),
        maximum_iterations=count,
    )
    return last


def kalman(transition, log_process, log_noise, readout, ys):
    observed, states = readout.shape
    process, noise = tf.linalg.diag(tf.exp(log_process)), tf.linalg.diag(tf.exp(log_noise))

    def step(t, state):
        mean, covariance, total = state
        error = tf.gather(ys, t) - tf.linalg.matvec(readout, mean)
        cross = readout @ covariance
        spread = tf.matmul(cross, readout, transpose_b=True) + noise
        precision = tf.linalg.inv(spread)
        weights, gain = tf.linalg.matvec(precision, error), precision @ cross
        mean += tf.linalg.matvec(cross, weights, transpose_a=True)
        covariance -= tf.matmul(cross, gain, transpose_a=True)
        covariance = tf.matmul(transition @ covariance, transition, transpose_b=True) + process
        half_log_det = tf.reduce_sum(tf.math.log(tf.linalg.diag_part(tf.linalg.cholesky(spread))))
        total += tf.reduce_sum(error * weights) / 2 + half_log_det
        symmetric = (covariance + tf.transpose(covariance)) / 2
        return tf.linalg.matvec(transition, mean), symmetric, total

    start = tf.zeros(states, ys.dtype), tf.eye(states, dtype=ys.dtype), tf.zeros((), ys.dtype)
    _, _, total = repeat(step, start, ys.shape[0])
    return -total - ys.shape[0] * observed * math.log(2 * math.pi) / 2


def hmm(initial, transition, means, log_scales, ys):
    z = (ys[:, None] - means) * tf.exp(-log_scales)
    emissions = -0.5 * z * z - log_scales - 0.5 * math.log(2 * math.pi)
    moves = tf.nn.log_softmax(transition)

    def step(t, state):
        prior, total = state
        joint = prior + tf.gather(emissions, t)
        evidence = tf.reduce_logsumexp(joint)
        return tf.reduce_logsumexp((joint - evidence)[:, None] + moves, axis=0), total + evidence

    return repeat(step, (tf.nn.log_softmax(initial), tf.zeros((), ys.dtype)), ys.shape[0])[1]


def ode(start, target, ring, steps):
    h = 1 / steps

    def velocity(x):
        s = tf.gather(x, ring)
        return (s[3:-1] - s[:-4]) * s[1:-3] - x + 8.0

    def step(_, x):
        k1 = velocity(x)
        k2 = velocity(x + h / 2 * k1)
        k3 = velocity(x + h / 2 * k2)
        k4 = velocity(x + h * k3)
        return x + h / 6 * (k1 + 2 * (k2 + k3) + k4)

    gap = repeat(step, start, steps) - target
    return tf.reduce_sum(gap * gap)


def differentiated(loss, variables, data, static=()):
    """Each of the three lists has names of inputs, and the loss takes them in this order."""

    def make(inputs, backend):
        @tf.function(jit_compile=backend == "tensorflow-xla", autograph=False)
        def value_and_gradients(*arrays):
            sources = arrays[: len(variables)]
            with tf.GradientTape() as tape:
                tape.watch(sources)
                value = loss(*arrays, *(inputs[name] for name in static))
            return value, [tf.convert_to_tensor(each) for each in tape.gradient(value, sources)]

        tensors = [tf.constant(inputs[name]) for name in (*variables, *data)]
        concrete = value_and_gradients.get_concrete_function(*tensors)
        return lambda: concrete.inference_fn(*tensors)

    return make


PROBLEMS = {
    "trimap": differentiated(trimap, ["Y"], ["i", "j", "k", "w"]),
    "gemm": differentiated(gemm, ["W"], ["x"]),
    "contraction": differentiated(contraction, ["W"], ["v"], ["layout"]),
    "embedding": differentiated(embedding, ["table"], ["index", "upstream"]),
    "kalman": differentiated(kalman, ["transition", "log_process", "log_noise"], ["readout", "ys"]),
    "hmm": differentiated(hmm, ["initial", "transition", "means", "log_scales"], ["ys"]),
    "ode": differentiated(ode, ["start"], ["target", "ring"], ["steps"]),
}
