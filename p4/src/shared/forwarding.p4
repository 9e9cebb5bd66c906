// Ordinary traffic: a static bridge. Included in the body of an ingress control.

action forward(PortId_t port) {
    SEND_TO(port);
}

action flood() {
    MULTICAST_TO(FLOOD_GROUP);
    hdr.bridged.flooded = 1;
}

table hosts {
    key = { hdr.ethernet.dst : exact @name("mac"); }
    actions = { forward; @defaultonly flood; }
    const default_action = flood;
    size = MAX_HOSTS;
}
