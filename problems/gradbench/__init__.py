"""GradBench's evals, written from their specifications. docs/gradbench.md lists the departures."""
