"""Error bars, and the verdict."""
