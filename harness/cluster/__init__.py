"""Races on an existing Dask cluster: one race a task, and one at a time on each host."""
