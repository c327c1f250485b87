"""Code that several vendors share: loading libraries, NVML, KFD, recipes and tool parsers."""
