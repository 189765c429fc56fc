/* Replaces one rule of cluster/draft.c, so that the history checker has a fault to find. */
#include "cluster/draft.h"

void draft_order_purge_of_debts(struct draft *draft, const char *address)
{
    (void)draft, (void)address;
}
