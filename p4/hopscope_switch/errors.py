"""The failures that end the control plane with a message."""


class ConfigError(Exception):
    """The configuration cannot be used. The message names the key at fault."""


class SwitchError(Exception):
    """The switch cannot be reached, or refuses what it is given."""
