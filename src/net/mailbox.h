/* How other threads ask a loop's thread to do something. Letters arrive in the order posted. */
#pragma once

struct loop;
struct mailbox;

struct letter {
    /* Runs on the loop's thread. `owner` is the mailbox's. */
    void (*deliver)(void *owner, const struct letter *letter);
    void *pointer;
    int numbers[2];
};

/* Returns NULL, with errno set, when out of descriptors. */
struct mailbox *mailbox_new(struct loop *loop, void *owner);
/* No thread may post any more. Undelivered letters are dropped. */
void mailbox_free(struct mailbox *mailbox);

/* Any thread. */
void mailbox_post(struct mailbox *mailbox, struct letter letter);
