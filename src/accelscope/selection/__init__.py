"""Picks the least used cards, claims them, and sets the variables that give them to a program."""
