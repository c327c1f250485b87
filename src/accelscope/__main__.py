"""Runs the command line for `python -m accelscope`."""

from accelscope.cli.main import main

raise SystemExit(main())
