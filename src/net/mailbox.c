#include "net/mailbox.h"

#include <event2/event.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/alloc.h"
#include "net/loop.h"

struct mailbox {
    void *context;
    int bell;
    struct event *event;
    pthread_mutex_t lock; /* for the two below, and for the envelopes */
    struct envelope *first;
    struct envelope *last;
};

static void on_bell(evutil_socket_t bell, short events, void *argument)
{
    (void)events;
    struct mailbox *mailbox = argument;
    eventfd_t rings = 0;
    eventfd_read(bell, &rings);

    pthread_mutex_lock(&mailbox->lock);
    struct envelope *next = mailbox->first;
    mailbox->first = NULL;
    while (next) {
        struct letter letter = next->letter;
        next->is_full = false;
        next = next->next;
        pthread_mutex_unlock(&mailbox->lock);
        letter.deliver(mailbox->context, &letter);
        pthread_mutex_lock(&mailbox->lock);
    }
    pthread_mutex_unlock(&mailbox->lock);
}

struct mailbox *mailbox_new(struct loop *loop, void *context)
{
    int bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (bell < 0)
        return NULL;
    struct mailbox *mailbox = must_calloc(1, sizeof *mailbox);
    mailbox->context = context;
    mailbox->bell = bell;
    mailbox->event = must(event_new(loop->base, bell, EV_READ | EV_PERSIST, on_bell, mailbox));
    pthread_mutex_init(&mailbox->lock, NULL);
    loop_watch(mailbox->event);
    return mailbox;
}

void mailbox_free(struct mailbox *mailbox)
{
    event_free(mailbox->event);
    close(mailbox->bell);
    pthread_mutex_destroy(&mailbox->lock);
    free(mailbox);
}

void mailbox_post(struct mailbox *mailbox, struct envelope *envelope, struct letter letter)
{
    pthread_mutex_lock(&mailbox->lock);
    if (!envelope->is_full) {
        *envelope = (struct envelope){.letter = letter, .is_full = true};
        if (mailbox->first) {
            mailbox->last->next = envelope;
        } else {
            mailbox->first = envelope;
            eventfd_write(mailbox->bell, 1);
        }
        mailbox->last = envelope;
    }
    pthread_mutex_unlock(&mailbox->lock);
}
