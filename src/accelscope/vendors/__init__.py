"""One folder for each vendor. The catalog lists them, and loads none."""
