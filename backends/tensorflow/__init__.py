"""TensorFlow, declared as a plug-in would be. This file does not import it."""

from gradmark.backends.traits import Backend, Family

TENSORFLOW = Family(
    "tensorflow",
    "gradmark.backends.tensorflow.adapter:TensorflowAdapter",
    "bench install tensorflow",
    packages=("tensorflow-cpu",),
)
BACKENDS = [
    Backend(
        "tensorflow-reverse", TENSORFLOW, "reverse", "GradientTape in a tf.function", compiled=True
    ),
    Backend("tensorflow-xla", TENSORFLOW, "reverse", "the same with jit_compile", compiled=True),
]
