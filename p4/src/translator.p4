// The DTA translator: Key-Write and Append in, RoCEv2 out.

#ifdef __TARGET_TOFINO__
#include "shared/tna_externs.p4"
#else
#include "shared/v1model_externs.p4"
#endif

#include "shared/constants.p4"
#include "shared/headers.p4"
#include "translator/headers.p4"
#include "translator/parser.p4"
#include "translator/ingress.p4"
#include "translator/egress.p4"

#ifdef __TARGET_TOFINO__
#include "translator/tna_switch.p4"
#else
#include "translator/v1model_switch.p4"
#endif
