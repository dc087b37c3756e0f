"""The course of a cell's check, which runs in the driver: which results are judged, and when."""
