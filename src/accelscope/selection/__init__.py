"""Choosing the least used cards, naming them to a program, and keeping others off them."""
