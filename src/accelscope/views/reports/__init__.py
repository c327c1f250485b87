"""Renders appraisal reports as terminal text or HTML, with the same rows and words in both."""
