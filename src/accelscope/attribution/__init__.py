"""From a pid to its user, container, pod and job."""
