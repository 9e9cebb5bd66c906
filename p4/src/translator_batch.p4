// The translator that also writes Appends in pairs.

#define BATCH
#include "translator.p4"
