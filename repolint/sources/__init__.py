"""Where a repo's files come from."""
