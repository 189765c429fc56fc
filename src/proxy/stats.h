/* The reply to `stats`: the proxy's own counters under memcached's names. Any thread. */
#pragma once

struct crew;

/* The memcached whose protocol mcring follows. Clients parse this, and choke on anything more. */
#define STATS_VERSION "1.6.18"
#define STATS_SIZE_MAX 2048

void stats_write(char text[STATS_SIZE_MAX], struct crew *crew);
