/* Builds each routing from a layout and from what is known of its servers, and gives it to the
 * crew, which takes one at a time. The control thread only. */
#pragma once

#include "proxy/crew.h"

struct layout;

struct publisher {
    struct routing *routing; /* the latest that the crew was given, or NULL */
    struct handover *handover;

    struct routing *previous; /* until the crew has let go of it */
    struct crew *crew;
    struct listeners *listeners;
    struct names *names;
    struct health *health;
};

/* `on_news` runs when publisher_refresh may have something to do. */
struct publisher *publisher_new(struct crew *crew, struct listeners *listeners, struct names *names,
                                void (*on_news)(void *context), void *context);
/* After crew_stop. */
void publisher_free(struct publisher *publisher);

/* Only while the crew is settled. Returns what handover will do, for the log, or NULL. The caller
 * frees it. */
char *publisher_publish(struct publisher *publisher, struct layout *layout);
/* Publishes the same layout again, if the crew is settled and an address, a server's health or a
 * handover's phase has changed. */
void publisher_refresh(struct publisher *publisher);
void publisher_hear(struct publisher *publisher, enum crew_report report);
