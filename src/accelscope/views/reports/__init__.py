"""Reports as people read them: the same rows and words for the terminal and the page."""
