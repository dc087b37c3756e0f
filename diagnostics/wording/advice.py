"""What is said of advice, and of `bench derive`."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {}
