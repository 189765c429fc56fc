#include "net/mailbox.h"

#include <event2/event.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/alloc.h"
#include "net/loop.h"

struct mailbox {
    void *owner;
    int bell;
    struct event *event;
    pthread_mutex_t lock; /* for the two below */
    struct letter *letters;
    size_t count;
};

static void on_bell(evutil_socket_t bell, short events, void *argument)
{
    (void)events;
    struct mailbox *mailbox = argument;
    eventfd_t rings = 0;
    eventfd_read(bell, &rings);

    pthread_mutex_lock(&mailbox->lock);
    struct letter *letters = mailbox->letters;
    size_t count = mailbox->count;
    mailbox->letters = NULL;
    mailbox->count = 0;
    pthread_mutex_unlock(&mailbox->lock);

    for (size_t i = 0; i < count; i++)
        letters[i].deliver(mailbox->owner, &letters[i]);
    free(letters);
}

struct mailbox *mailbox_new(struct loop *loop, void *owner)
{
    int bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (bell < 0)
        return NULL;
    struct mailbox *mailbox = must_calloc(1, sizeof *mailbox);
    mailbox->owner = owner;
    mailbox->bell = bell;
    mailbox->event = must(event_new(loop->base, bell, EV_READ | EV_PERSIST, on_bell, mailbox));
    pthread_mutex_init(&mailbox->lock, NULL);
    event_add(mailbox->event, NULL);
    return mailbox;
}

void mailbox_free(struct mailbox *mailbox)
{
    event_free(mailbox->event);
    close(mailbox->bell);
    pthread_mutex_destroy(&mailbox->lock);
    free(mailbox->letters);
    free(mailbox);
}

void mailbox_post(struct mailbox *mailbox, struct letter letter)
{
    pthread_mutex_lock(&mailbox->lock);
    mailbox->letters = must_grow(mailbox->letters, mailbox->count, sizeof letter);
    mailbox->letters[mailbox->count++] = letter;
    if (mailbox->count == 1)
        eventfd_write(mailbox->bell, 1);
    pthread_mutex_unlock(&mailbox->lock);
}
