"""The control plane of the DTA translator."""
