/* Takes the place of the journal's own journal_mark, so that a server returns with old values and
 * the history checker has something to find. */
#include "server/journal_write.h"

void journal_mark(struct journal *journal, struct slice key, unsigned pool)
{
    (void)journal, (void)key, (void)pool;
}
