"""What is said of each framework's limits, its devices, its compiler and gradmark's patches."""

from gradmark.diagnostics.templates import Templates

_FELL_BACK = (
    "torch.compile fell back to eager for {calls:,} calls, as it does after {limit} compilations "
    "of one function: pad the shapes"
)
_NO_BRANCH = "under vmap, Python cannot branch on a value: use "

TEMPLATES: Templates = {
    # JAX
    "jax-finds-no-gpu": "JAX finds no GPU ({message}): install gradmark[cuda]",
    "jax-has-no-cuda": "JAX finds no GPU (it has no CUDA plug-in): install gradmark[cuda]",
    "jax-narrows-input": (
        "JAX would narrow a {given} input to {made} and change its values: "
        "use {option:dtype=float64}, and leave jax_enable_x64 alone"
    ),
    "jax-custom-vjp-forward": "Use reverse mode, or give the function a jax.custom_jvp",
    "jax-reverses-while-loop": "Use forward mode, or a loop of fixed length, such as jax.lax.scan",
    "jax-reverses-unbounded-loop": (
        "Use forward mode, or a loop of fixed length, such as {loop} with max_steps"
    ),
    "jax-inputs-donated": "A call cannot be repeated once it has donated its inputs: donate a copy",
    "jax-has-no-derivative": (
        "JAX has no derivative for this: write it another way, or give it a custom rule"
    ),
    # Enzyme
    "enzyme-has-no-derivative": "Enzyme has no derivative for {operation}: write it another way",
    "enzyme-has-wrong-derivative": (
        "Enzyme gets this derivative of {operation} wrong: write it another way"
    ),
    "enzyme-rule-not-linear": (
        "Enzyme can be given a reverse rule only if it is plainly linear in its cotangent: "
        "simplify the rule, or leave it out"
    ),
    "enzyme-rule-order": "Enzyme cannot keep this custom rule in a higher derivative: leave it out",
    "enzyme-foreign-code": (
        "Enzyme cannot differentiate {call} together with the code around it: "
        "use jax-reverse, which leaves that call alone to Enzyme"
    ),
    "enzyme-callback": "Enzyme cannot compile {operation}, which calls Python: take it out",
    "enzyme-reverses-while-loop": (
        "Enzyme needs to know a loop's length to reverse it: use a scan, or give the loop a limit "
        "on its steps"
    ),
    "enzyme-passes-failed": "Enzyme fails on this function ({message}): write it another way",
    # PyTorch
    "torch-finds-no-gpu": "PyTorch finds no GPU: check the driver",
    "torch-has-no-cuda": "PyTorch finds no GPU: this build has no CUDA, so install one",
    "torch-branch-under-vmap": _NO_BRANCH + "torch.where, and loops of fixed length",
    "torch-branch-or-loop-under-vmap": _NO_BRANCH + "where, or {loop} with max_steps",
    "torch-function-lacks-rules": (
        "torch.func needs setup_context, jvp and a vmap rule on an autograd.Function: "
        "add them, or use reverse mode"
    ),
    "torch-function-lacks-order": "this autograd.Function has no derivative of that order: add one",
    "torch-func-buffers": (
        "torch.func cannot update a module's buffers: call its eval(), or use plain reverse mode"
    ),
    "torch-func-checkpoint": (
        "torch.func cannot run a checkpoint: use reverse mode alone, or leave the checkpoint out"
    ),
    "torch-reentrant-checkpoint": (
        "a reentrant checkpoint allows only a plain backward pass: pass use_reentrant=False"
    ),
    "torch-double-backward": (
        "torch.compile has no double backward: use {functions:or} for the inner one"
    ),
    "torch-has-no-rule": "PyTorch has no rule for this in this mode: write it another way",
    "torch-negative-step": "PyTorch has no negative slice steps: use {function}",
    "torch-rule-returns-tree": (
        "PyTorch follows only an array, or a tuple of them, out of an {transform}: return one"
    ),
    "float32-made-float64": (
        "it mixes float32 with the float64 inputs, so its float32 was made float64"
    ),
    # torch.compile
    "graph-break": "compiled in pieces, with a graph break at: {cause}",
    "only-graph-breaks": (
        "torch.compile compiled none of this function ({causes:join; }): "
        "torch-reverse times the same thing"
    ),
    "no-graph": (
        "torch.compile compiled none of this function (no graph): "
        "torch-reverse times the same thing"
    ),
    "fell-back-to-eager": _FELL_BACK + ", or use {option:options.dynamic=true}",
    "fell-back-though-dynamic": _FELL_BACK,
    "inductor-patch": "it needs gradmark's patch {patch}",
    # autograd
    "autograd-has-no-rule": (
        "autograd has no rule for this function in this mode: write it another way"
    ),
    "autograd-repeated-index": (
        "autograd cannot reverse an einsum that repeats an index: use {function}"
    ),
    "autograd-closure": (
        "autograd cannot see a traced array that a function under {transform} closes over: "
        "pass it as an argument"
    ),
    "autograd-forward-patch": (
        "plain autograd fails here: gradmark gave it a forward rule for {function}"
    ),
    # CasADi
    "casadi-compiled": "CasADi ran {graph}, compiled as C",
    "casadi-interpreted": "CasADi ran {graph} in its virtual machine, because {why}",
    "casadi-scalars": "an SX graph",
    "casadi-matrices": "an MX graph",
    "casadi-matrices-and-scalars": "an MX graph that calls SX functions",
    "casadi-too-large-for-c": "it is too large to compile as C",
    "casadi-has-no-c": "CasADi cannot write all of it as C",
    "casadi-finds-no-compiler": (
        "there is no {compiler}: install a C compiler, which can be 4 to 10 times faster"
    ),
    "casadi-compiler-failed": "the C compiler failed{message: (%s)}: name another with CC",
    "casadi-indices-compiled-in": (
        "the index arrays are a part of CasADi's graph, so other indices need another compilation"
    ),
    "casadi-has-no-numbers": (
        "CasADi traces the function, so Python cannot read a value or branch on it: use where"
    ),
    "casadi-rule-has-closure": (
        "a function with a custom rule closes over a traced array: pass it as an argument"
    ),
    "casadi-loop-has-no-bound": "CasADi has only loops of fixed length: give the loop max_steps",
    # TensorFlow
    "tensorflow-needs-numbers": (
        "a TensorFlow graph cannot branch on an array's values, or take a shape from them: "
        "choose with where, and loop with while_loop"
    ),
    "tensorflow-maps-rule": (
        "TensorFlow's vectorized_map drops a custom rule: "
        "give the rule to the mapped function as a whole"
    ),
    "tensorflow-forward-loop": "TensorFlow has no sound forward mode for a loop: use reverse mode",
    "tensorflow-cannot-map": "TensorFlow cannot vectorise this operation: use a loop",
    "tensorflow-has-no-derivative": (
        "TensorFlow has no derivative for this: write it another way, or give it a custom rule"
    ),
    "tensorflow-has-no-kernel": "TensorFlow has no kernel for this: write it another way",
    "tensorflow-xla-unbounded-loop": (
        "XLA reverses only a loop whose steps are bounded: bound them, or use tensorflow-reverse"
    ),
    "tensorflow-xla-batched-loop": (
        "TensorFlow's XLA cannot batch a loop, as in vmap or a chunk of passes: "
        "use tensorflow-reverse, or chunks of one pass"
    ),
    "tensorflow-xla-refuses": "XLA cannot compile this graph: use tensorflow-reverse",
    # NumPy and Numba
    "numpy-has-no-gradient": "NumPy lacks {function}: write that gradient out by hand",
    "numba-simulates-gpu": "Numba's simulator runs on the CPU: unset NUMBA_ENABLE_CUDASIM",
    "numba-finds-no-gpu": "Numba finds no GPU: check the driver, and install gradmark[cuda]",
    "numba-workload-on-gpu": "Numba has no xp on a GPU for a workload: use {option:op=gradient}",
    "numba-allocator-patch": (
        "gradmark caches its device arrays: plain Numba asks the driver for each, and is slower"
    ),
}
