"""Figures as rows of cells, shared by the table and the live screen."""
