"""How the unknowns move: steps, restarts, and which terms to free."""
