"""The model of one star or bead, fitted pixel by pixel."""
