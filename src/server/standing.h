/* How far a server of a pool with zones can be trusted, the best first. A server that is not
 * complete takes writes, and is read only where no better one has the key's other copies. */
#pragma once

enum standing {
    STANDING_COMPLETE,
    STANDING_INCOMPLETE, /* it may lack keys, and waits for a refill */
    STANDING_OWED,       /* some proxy has stale keys to replace there */
    STANDING_STALE,      /* some proxy has to purge it */
    STANDING_COUNT,
};
