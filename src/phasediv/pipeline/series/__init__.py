"""A long series of frames: listed, streamed through the solver, recorded, and resumed."""
