/* The calling thread's claim on the CPU. Any thread. */
#pragma once

#include <sys/resource.h>
#include <unistd.h>

/* For long work in the background: on a shared core, requests then go first. */
static inline void priority_lower(void)
{
    setpriority(PRIO_PROCESS, (id_t)gettid(), getpriority(PRIO_PROCESS, 0) + 10);
}
