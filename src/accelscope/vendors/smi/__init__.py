"""What the readers of vendors' own command-line tools share."""
