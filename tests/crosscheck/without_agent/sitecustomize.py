import sys

sys.modules["prometheus_client"] = None  # As if it were not installed.
