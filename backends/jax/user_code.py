"""A random key is an array to JAX, though NumPy cannot hold one."""

from typing import Any, final

from gradmark.backends.parts.user_code import UserCode
from gradmark.problems.inputs.to_numpy import is_key


@final
class JaxUserCode(UserCode):
    def takes_as_array(self, leaf: Any) -> bool:
        return is_key(leaf)
