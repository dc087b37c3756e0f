"""What is said of options, and of cells that are not run."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {}
