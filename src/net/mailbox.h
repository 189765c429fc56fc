/* How other threads ask a loop's thread to do something. Letters arrive in the order posted. */
#pragma once

#include <stdbool.h>

struct loop;
struct mailbox;

struct letter {
    /* Runs on the loop's thread. `context` is the mailbox's. */
    void (*deliver)(void *context, const struct letter *letter);
    void *pointer;
    int number;
};

/* Holds a letter until its delivery begins. The sender provides it, zeroed at first, so that
 * posting takes no memory and cannot fail. */
struct envelope {
    struct letter letter;
    struct envelope *next;
    bool is_full;
};

/* Returns NULL, with errno set, when out of descriptors. */
struct mailbox *mailbox_new(struct loop *loop, void *context);
/* No thread may post any more. Undelivered letters are dropped. */
void mailbox_free(struct mailbox *mailbox);

/* Any thread. Does nothing if the envelope's last letter has yet to be delivered. */
void mailbox_post(struct mailbox *mailbox, struct envelope *envelope, struct letter letter);
