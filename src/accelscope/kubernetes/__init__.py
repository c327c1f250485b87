"""Cards and slices as Kubernetes resources."""
