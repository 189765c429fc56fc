#include "control/loader.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/priority.h"
#include "config/config.h"
#include "net/mailbox.h"
#include "route/ring_set.h"

struct loader {
    const struct config_source *source;
    struct log_errors *errors;
    struct mailbox *mailbox;
    struct envelope done;
    void (*on_loaded)(void *context, struct ring_set *ring_set);
    void *context;
    struct ring_set *from; /* NULL for a load */
    struct ring_set_changes changes;
    struct ring_set *served; /* or NULL */
    pthread_t thread;
    bool is_running;
};

static struct ring_set *check_built(struct ring_set *ring_set, struct log_errors *errors)
{
    if (!ring_set)
        log_error(errors, "out of memory while building the rings");
    return ring_set;
}

static struct ring_set *load(const struct config_source *source, bool is_start,
                             const struct ring_set *served, struct log_errors *errors)
{
    struct config_notes notes = {0};
    struct config *config = config_load(source, &notes);
    if (is_start)
        log_set_format(notes.log_format);
    if (is_start && source->ignored_path)
        log_line(LOG_WARNING, "%s is ignored, as MCRING_SERVERS is set; unset it to use the file",
                 source->ignored_path);
    log_keep_warnings(errors);
    for (size_t i = 0; i < notes.count; i++) {
        if (notes.notes[i].is_error)
            log_error(errors, "%s", notes.notes[i].text);
        else
            log_line(LOG_WARNING, "%s", notes.notes[i].text);
    }
    log_keep_warnings(NULL);
    config_notes_fini(&notes);
    if (!config)
        return NULL;
    return check_built(ring_set_new(config, served), errors);
}

struct ring_set *loader_load(const struct config_source *source, struct log_errors *errors)
{
    return load(source, true, NULL, errors);
}

static struct ring_set *join(struct loader *loader)
{
    void *ring_set = NULL;
    if (loader->is_running)
        pthread_join(loader->thread, &ring_set);
    loader->is_running = false;
    ring_set_changes_fini(&loader->changes);
    ring_set_release(loader->from);
    loader->from = NULL;
    ring_set_release(loader->served);
    loader->served = NULL;
    return ring_set;
}

static void on_done(void *context, const struct letter *letter)
{
    (void)letter;
    struct loader *loader = context;
    loader->on_loaded(loader->context, join(loader));
}

static void *run(void *argument)
{
    struct loader *loader = argument;
    priority_lower();
    struct ring_set *ring_set =
        loader->from ? check_built(ring_set_derive(loader->from, &loader->changes, loader->served),
                                   loader->errors)
                     : load(loader->source, false, loader->served, loader->errors);
    mailbox_post(loader->mailbox, &loader->done, (struct letter){.deliver = on_done});
    return ring_set;
}

struct loader *loader_new(struct loop *loop, const struct config_source *source,
                          struct log_errors *errors,
                          void (*on_loaded)(void *context, struct ring_set *ring_set),
                          void *context)
{
    struct loader *loader = must_calloc(1, sizeof *loader);
    *loader = (struct loader){
        .source = source, .errors = errors, .on_loaded = on_loaded, .context = context};
    loader->mailbox = mailbox_new(loop, loader);
    if (!loader->mailbox) {
        free(loader);
        return NULL;
    }
    return loader;
}

void loader_free(struct loader *loader)
{
    ring_set_release(join(loader));
    mailbox_free(loader->mailbox);
    free(loader);
}

void loader_start(struct loader *loader, struct ring_set *served)
{
    loader->served = served ? ring_set_retain(served) : NULL;
    int error = pthread_create(&loader->thread, NULL, run, loader);
    loader->is_running = error == 0;
    if (error != 0) {
        log_error(loader->errors, "cannot start a thread to load the configuration: %s",
                  strerror(error));
        mailbox_post(loader->mailbox, &loader->done, (struct letter){.deliver = on_done});
    }
}

void loader_derive(struct loader *loader, struct ring_set *from, struct ring_set_changes changes,
                   struct ring_set *served)
{
    loader->from = ring_set_retain(from);
    loader->changes = changes;
    loader_start(loader, served);
}
