"""What is said of the timing, the meters and workloads."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {}
