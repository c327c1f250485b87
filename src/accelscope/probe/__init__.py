"""The workload that preflight and crosscheck run, and the talk with it."""
