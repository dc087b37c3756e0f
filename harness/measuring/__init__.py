"""The driver's side of measuring: (site, cell) pairs go in, cells come out, nothing is stored."""
