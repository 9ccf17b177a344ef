"""From sources to a published soup, and back again to verify it."""
