"""Linux DRM and accel devices, from sysfs and fdinfo."""
