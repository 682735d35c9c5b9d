/* Threads that join a read. Python starts them, so that they can call zstd, but they take up work
 * and hand it back without the GIL, which would cost as much as reading 1 MiB. */
#ifndef SIMLOG_CREW_H
#define SIMLOG_CREW_H

#include "glue.h"

typedef void CrewWork(void *argument, bool is_caller);

/* Without the GIL: calls `work`, and lets up to `helpers` idle threads call it too. A helper may
 * come late or never, so each call must go on until nothing is left. Returns when all have. */
void crew_share(CrewWork *work, void *argument, int64_t helpers);

/* Makes the calling thread a helper, for good. */
PyObject *native_join_crew(PyObject *module, PyObject *unused);

#endif
