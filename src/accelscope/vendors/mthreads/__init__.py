"""Moore Threads, through MTML, mthreads-gmi and procfs."""
