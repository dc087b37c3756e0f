"""What is said of the check."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {}
