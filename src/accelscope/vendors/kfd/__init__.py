"""The compute driver's files under /sys/class/kfd, which AMD and Hygon share."""
