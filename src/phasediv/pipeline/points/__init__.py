"""A field of stars or beads: finding them, solving each, and their joint wavefront."""
