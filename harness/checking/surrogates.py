"""The custom rules that the user has named as departing from the derivative on purpose."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from gradmark.backends.adapter import Adapter
from gradmark.backends.custom_rules import CustomRule
from gradmark.checking import reasons
from gradmark.checking.reference_function import ReferenceFunction
from gradmark.checking.stand_ins import stand_in
from gradmark.problems.definition import Function, Implementation
from gradmark.problems.inputs.values import InputValues
from gradmark.source_lines import problems_frame


class Surrogates:
    """Of the custom rules that one function calls, those that the user has named."""

    def __init__(
        self, listed: Sequence[Any], adapter: Adapter, function: Implementation, point: InputValues
    ) -> None:
        """`listed` holds rules and their names. It evaluates the function at `point`."""
        called: list[CustomRule] = []

        def hear(rule: CustomRule, call: Function, args: Any, kwargs: Any) -> Any:
            called.append(rule)
            return call(*args, **kwargs)

        with adapter.intercepting_rules(hear):
            ReferenceFunction(adapter, function, point)
        self._scope = getattr(CustomRule(function.function).function, "__globals__", {})
        self._names = {each for each in listed if isinstance(each, str)}
        self._objects = [each for each in listed if not isinstance(each, str)]
        # Pickling may have made a copy of a rule, which then is known only by its code.
        self._copies = {
            _origin(CustomRule(each))
            for each in self._objects
            if not any(each is rule.source for rule in called)
        }
        self.names = [*dict.fromkeys(self._name(rule) for rule in called if self._has(rule))]
        self._others = [*dict.fromkeys(self._name(rule) for rule in called if _is_users(rule))]

    @property
    def note(self) -> str:
        named = reasons.listed(self.names)
        return f"the surrogate rule {named} is taken as meant, so this is not the true derivative"

    @property
    def none_is_called(self) -> str:
        text = "It calls none of the rules that surrogate names"
        return f"{text}, but it calls {reasons.listed(self._others)}" if self._others else text

    @contextmanager
    def standing_in(self, *adapters: Adapter) -> Iterator[None]:
        with ExitStack() as stack:
            for adapter in dict.fromkeys(adapters):
                stack.enter_context(adapter.intercepting_rules(partial(self._replace, adapter)))
            yield

    def _replace(
        self, adapter: Adapter, rule: CustomRule, call: Function, args: Any, kwargs: Any
    ) -> Any:
        if self._has(rule):
            return stand_in(adapter.xp, call, args, kwargs)
        return call(*args, **kwargs)

    def _has(self, rule: CustomRule) -> bool:
        if any(each is rule.source for each in self._objects) or _origin(rule) in self._copies:
            return True
        return not self._names.isdisjoint([rule.name, *self._variables(rule)])

    def _variables(self, rule: CustomRule) -> list[str]:
        """The global names that it is bound to. One made of a lambda has no other name."""
        scopes = self._scope, getattr(rule.function, "__globals__", {})
        return [name for scope in scopes for name, value in scope.items() if value is rule.source]

    def _name(self, rule: CustomRule) -> str:
        return rule.name if rule.name.isidentifier() else [*self._variables(rule), rule.name][0]


def _origin(rule: CustomRule) -> tuple[str, str, int]:
    code = getattr(rule.function, "__code__", None)
    return (rule.name, code.co_filename, code.co_firstlineno) if code else (rule.name, "", 0)


def _is_users(rule: CustomRule) -> bool:
    return problems_frame([_origin(rule)[1:]]) is not None
