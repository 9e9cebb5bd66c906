// The INT source, transit and sink. It reports by DTA, or by Telemetry Reports to a software reporter.

#ifdef __TARGET_TOFINO__
#include "shared/tna_externs.p4"
#include "reporter/tna_externs.p4"
#else
#include "shared/v1model_externs.p4"
#include "reporter/v1model_externs.p4"
#endif

#include "shared/constants.p4"
#include "shared/headers.p4"
#include "reporter/constants.p4"
#include "reporter/headers.p4"
#include "reporter/parser.p4"
#include "reporter/pacing.p4"
#include "reporter/ingress.p4"
#include "reporter/egress.p4"

#ifdef __TARGET_TOFINO__
#include "reporter/tna_switch.p4"
#else
#include "reporter/v1model_switch.p4"
#endif
