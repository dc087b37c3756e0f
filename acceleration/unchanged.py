"""A function that is left as it is, with the report that says why."""

from typing import Any, final

from gradmark.acceleration.wrapper import Wrapper, picklable


@final
class Unchanged(Wrapper):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Unchanged, (picklable(self.__wrapped__), self.report)
