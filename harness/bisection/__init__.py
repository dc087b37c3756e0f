"""Finding the commit or the release at which a cell changed, by gating revisions in turn."""
