"""The Kubernetes device plugin, which offers cards and slices as resources, and labels the node."""
