"""The probe, a script that allocates and computes on a card for preflight and crosscheck."""
