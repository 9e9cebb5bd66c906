// The two parsers of ingress. The stack is newest first, and each hop goes to the headers of its place on the path,
// so number 0 is the source.

#define PACKET_PARSER PacketParser
#define STACK_PARSER StackParser
#define EXTRACT_HOP(n) packet.extract(hdr.hop##n)
#include "packet_parser.p4"

// A copy that is to become a record, in which the nodes, the latencies and the ports each make a column.
#undef PACKET_PARSER
#undef STACK_PARSER
#undef EXTRACT_HOP
#define PACKET_PARSER CopyParser
#define STACK_PARSER ColumnParser
#define EXTRACT_HOP(n)              \
    packet.extract(hdr.node##n);    \
    packet.advance(16);             \
    packet.extract(hdr.port##n);    \
    packet.extract(hdr.latency##n); \
    packet.advance(32)
#include "packet_parser.p4"

parser ArrivalParser(packet_in packet, inout headers_t hdr) {
    PacketParser() packet_parser;
    state start {
        hdr.tag = { TAG_PLAIN, 0 };
        hdr.bridged = { 0, 0, 0 };
        packet_parser.apply(packet, hdr);
        transition accept;
    }
}

parser ReturnParser(packet_in packet, inout headers_t hdr) {
    CopyParser() copy_parser;
    state start {
        packet.extract(hdr.tag);
        packet.extract(hdr.bridged);
        packet.extract(hdr.note);
        copy_parser.apply(packet, hdr);
        transition accept;
    }
}
