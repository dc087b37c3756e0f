"""What gradmark has to say of a cell or a request, as data, and its words.

Any folder may import this one. It needs nothing but the standard library.
"""

from gradmark.diagnostics.diagnostic import Diagnostic, Line, diagnostic_of, quoted
from gradmark.diagnostics.surfaces import Surface

__all__ = ["Diagnostic", "Line", "Surface", "diagnostic_of", "quoted"]
