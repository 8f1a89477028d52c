"""Figures, tables, the HTML report and progress bars."""
