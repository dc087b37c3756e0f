"""`%gradmark loss(params, x)`, in IPython and Jupyter."""

import ast
from typing import Any

from gradmark.api import measure
from gradmark.errors import UsageError
from gradmark.reports.interactive import Run

_USAGE = "write one call, and then any options: %gradmark loss(params, x), wrt=0, quick=True"


def load_ipython_extension(shell: Any) -> None:
    """IPython calls this on `%load_ext gradmark`."""
    from IPython.core import error, magic

    def gradmark(line: str, local_ns: dict[str, Any] | None = None) -> Run:
        """Measure a call's gradient: %gradmark loss(params, x), wrt=0, quick=True"""
        try:
            return _measure_line(line, shell.user_ns | (local_ns or {}))
        except UsageError as mistake:  # IPython prints its own kind without a traceback
            raise error.UsageError(str(mistake)) from None

    shell.register_magic_function(magic.no_var_expand(magic.needs_local_scope(gradmark)))


def _measure_line(line: str, names: dict[str, Any]) -> Run:
    try:
        whole = ast.parse(f"_({line}\n)", mode="eval").body
    except SyntaxError:
        raise UsageError(_USAGE) from None
    match whole:
        case ast.Call(func=ast.Name(), args=[ast.Call() as call], keywords=options):
            pass
        case _:
            raise UsageError(_USAGE)

    def evaluated(args: list[ast.expr], keywords: list[ast.keyword]) -> Any:
        collecting = ast.Call(ast.Name("_collect", ast.Load()), args, keywords)
        code = compile(ast.fix_missing_locations(ast.Expression(collecting)), "<gradmark>", "eval")
        return eval(code, names | {"_collect": lambda *args, **kwargs: (args, kwargs)})

    (f, *args), kwargs = evaluated([call.func, *call.args], call.keywords)
    _, given = evaluated([], options)
    given.setdefault("kwargs", kwargs)
    return measure(f, *args, **given)
