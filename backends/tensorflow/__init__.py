"""TensorFlow, declared as a plug-in would be. This file does not import it."""

from gradmark.backends.traits import Backend, Family, Threads

_ADAPTER = "gradmark.backends.tensorflow.adapter"
_HAS_CPU_BUILD = 'sys_platform == "linux" and platform_machine == "x86_64"'
_HAS_NO_CPU_BUILD = 'sys_platform != "linux" or platform_machine != "x86_64"'
_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "2"}  # errors only

TENSORFLOW = Family(
    "tensorflow",
    f"{_ADAPTER}:TensorflowAdapter",
    "bench install tensorflow",
    preload=(_ADAPTER,),  # its threads start with its first operation, and not with the import
    spelling="gradmark.backends.tensorflow.spelling:TensorflowSpelling",
    can_batch=True,
    threads=Threads(("TF_NUM_INTRAOP_THREADS",)),
    # On x86-64 Linux, the plain name is the far larger build for GPUs.
    packages=(f"tensorflow-cpu>=2.18; {_HAS_CPU_BUILD}", f"tensorflow>=2.18; {_HAS_NO_CPU_BUILD}"),
)
REVERSE = Backend(
    "tensorflow-reverse",
    TENSORFLOW,
    "reverse",
    "GradientTape in a tf.function",
    compiled=True,
    slow_start=True,
    environment=_QUIET,
)
XLA = Backend(
    "tensorflow-xla",
    TENSORFLOW,
    "reverse",
    "the same with jit_compile",
    compiled=True,
    slow_start=True,
    environment=_QUIET,
)
BACKENDS = [REVERSE, XLA]
