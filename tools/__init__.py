"""Scripts for the project's own upkeep. None is shipped."""
