/* Threads that join a read. They take up work and hand it back without the GIL, which would cost as
 * much as reading 1 MiB. They are started as they are needed, and never end. */
#ifndef SIMLOG_CREW_H
#define SIMLOG_CREW_H

#include "glue.h"

typedef void CrewWork(void *argument, bool is_caller);

/* Without the GIL: calls `work`, and lets up to `helpers` idle threads call it too. A helper may
 * come late or never, so each call must go on until nothing is left. Returns when all have. */
void crew_share(CrewWork *work, void *argument, int64_t helpers);

#endif
