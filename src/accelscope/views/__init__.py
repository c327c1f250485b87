"""Formats snapshots, slices and reports for people: table cells, layout and wording."""
