"""Reads GPUs and NPUs through the kernel's DRM and accel interfaces: sysfs, hwmon and fdinfo."""
