"""How a Tofino numbers its ports."""

PORTS_PER_PIPE = 128
# By chip, the one that the SDE sets up in every pipe.
RECIRCULATION_PORTS = {"tf1": 68, "tf2": 6}
