"""Measuring what a card does. The methods run here, and the engines in a child process."""
