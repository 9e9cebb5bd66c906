"""The control plane of the INT reporter."""
