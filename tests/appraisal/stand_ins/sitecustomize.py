"""With this folder on PYTHONPATH, the PyTorch engine's process finds cards."""

import importlib
import os
import sys

ENGINE = "accelscope.appraisal.engines.torch_engine"

if ENGINE in sys.orig_argv:
    stand_in = importlib.import_module(os.environ["STAND_IN"])
    if hasattr(stand_in, "open_engine"):
        sys.modules[ENGINE] = stand_in
