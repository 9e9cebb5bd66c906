// The INT source, transit and sink, whose sink reports by DTA.

#ifdef __TARGET_TOFINO__
#include "shared/tna_externs.p4"
#else
#include "shared/v1model_externs.p4"
#endif

#include "shared/constants.p4"
#include "shared/headers.p4"
#include "reporter/headers.p4"
#include "reporter/parser.p4"
#include "reporter/ingress.p4"
#include "reporter/egress.p4"

#ifdef __TARGET_TOFINO__
#include "reporter/tna_switch.p4"
#else
#include "reporter/v1model_switch.p4"
#endif
