// Seals the cell and signs the packet. The ICRC is zlib's CRC-32, with the fields that may change on the way as
// all ones, sent least significant byte first.

#define ICRC_HEADERS(h)                                                                                  \
    32w0xffffffff, 32w0xffffffff,                                                                        \
    h.ipv4.version_ihl, 8w0xff, h.ipv4.total_len, h.ipv4.identification, h.ipv4.fragment,                \
    8w0xff, h.ipv4.protocol, 16w0xffff, h.ipv4.src, h.ipv4.dst,                                          \
    h.ports.src, h.ports.dst, h.udp.length, 16w0xffff,                                                   \
    h.bth.opcode, h.bth.flags, h.bth.partition, 8w0xff, h.bth.queue_pair, h.bth.ack_request, h.bth.psn,  \
    h.reth.address, h.reth.rkey, h.reth.length
#define ICRC_CELL(h) h.cell.check, h.cell.order, BODY_WORDS(h.body)

control Checks(inout headers_t hdr) {
    bit<32> crc;

    ZLIB_CRC(cell_crc, bit<32>)
    ZLIB_CRC(write_crc, bit<32>)
    ZLIB_CRC(immediate_write_crc, bit<32>)
    action seal_cell() {
        GET_ZLIB_CRC(cell_crc, hdr.cell.check, { hdr.cell.order, BODY_WORDS(hdr.body) });
    }
    action hash_write() {
        GET_ZLIB_CRC(write_crc, crc, { ICRC_HEADERS(hdr), ICRC_CELL(hdr) });
    }
    action hash_immediate_write() {
        GET_ZLIB_CRC(immediate_write_crc, crc, { ICRC_HEADERS(hdr), hdr.immediate.value, ICRC_CELL(hdr) });
    }
    action sign() {
        REARRANGE(hdr.icrc.value = crc[7:0] ++ crc[15:8] ++ crc[23:16] ++ crc[31:24])
    }

    apply {
        seal_cell();
        if (hdr.immediate.isValid()) {
            hash_immediate_write();
        } else {
            hash_write();
        }
        sign();
    }
}
