"""Starts one throwaway container with a plan's edits, under any of five engines."""
