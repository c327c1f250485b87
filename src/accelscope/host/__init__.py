"""Files under the host root."""
