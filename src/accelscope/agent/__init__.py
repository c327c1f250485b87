"""The node agent (`accelscope serve`), which serves the latest snapshot over HTTP."""
