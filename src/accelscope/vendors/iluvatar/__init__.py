"""Iluvatar's CoreX cards, through ixml."""
