"""These tests fetch a kernel and boot it, so they run only with ACCELSCOPE_TEST_KERNEL=1."""

import os

collect_ignore = [] if os.environ.get("ACCELSCOPE_TEST_KERNEL") == "1" else ["test_kernel.py"]
