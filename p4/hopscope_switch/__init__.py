"""The control plane of the P4 translator and reporter, for BF Runtime and bmv2."""
