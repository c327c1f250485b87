"""Draws the live screen of `accelscope top`, and handles its keys and clicks."""
