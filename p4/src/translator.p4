// The DTA translator: Key-Write, Append and Key-Increment in, RoCEv2 out.
//
// A report crosses the switch twice. Ingress checks it and sends a copy for each write to a loop port. That port's
// egress sees all of a collector's writes in one order, and numbers them. Ingress then builds the RoCEv2 packet: the
// ICRC follows the body, and only an ingress parser reads far enough to put it there.

#ifdef __TARGET_TOFINO__
#include "shared/tna_externs.p4"
#else
#include "shared/v1model_externs.p4"
#endif

#include "shared/constants.p4"
#include "shared/headers.p4"
#include "translator/constants.p4"
#include "translator/headers.p4"
#include "translator/parser.p4"
#include "translator/ingress.p4"
#include "translator/egress.p4"

#ifdef __TARGET_TOFINO__
#include "translator/tna_switch.p4"
#else
#include "translator/v1model_switch.p4"
#endif
