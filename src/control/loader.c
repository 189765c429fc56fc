#include "control/loader.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/priority.h"
#include "config/config.h"
#include "net/mailbox.h"
#include "route/layout.h"

struct loader {
    const struct config_source *source;
    struct log_errors *errors;
    struct mailbox *mailbox;
    struct envelope done;
    void (*on_loaded)(void *context, struct layout *layout);
    void *context;
    struct layout *from; /* NULL for a load */
    struct layout_changes changes;
    struct layout *served; /* or NULL */
    pthread_t thread;
    bool is_running;
};

static struct layout *check_built(struct layout *layout, struct log_errors *errors)
{
    if (!layout)
        log_error(errors, "out of memory while building the rings");
    return layout;
}

static struct layout *load(const struct config_source *source, bool is_start,
                           const struct layout *served, struct log_errors *errors)
{
    struct config_notes notes = {0};
    struct config *config = config_load(source, &notes);
    if (is_start)
        log_set_format(notes.log_format);
    if (is_start && source->ignored_path)
        log_line(LOG_WARNING, "%s is ignored, as MCRING_SERVERS is set; unset it to use the file",
                 source->ignored_path);
    for (size_t i = 0; i < notes.count; i++) {
        if (notes.notes[i].is_error)
            log_error(errors, "%s", notes.notes[i].text);
        else
            log_line(LOG_WARNING, "%s", notes.notes[i].text);
    }
    config_notes_fini(&notes);
    if (!config)
        return NULL;
    return check_built(layout_new_sharing(config, served), errors);
}

struct layout *loader_load(const struct config_source *source, struct log_errors *errors)
{
    return load(source, true, NULL, errors);
}

static struct layout *join(struct loader *loader)
{
    void *layout = NULL;
    if (loader->is_running)
        pthread_join(loader->thread, &layout);
    loader->is_running = false;
    layout_changes_fini(&loader->changes);
    layout_release(loader->from);
    loader->from = NULL;
    layout_release(loader->served);
    loader->served = NULL;
    return layout;
}

static void on_done(void *owner, const struct letter *letter)
{
    (void)letter;
    struct loader *loader = owner;
    loader->on_loaded(loader->context, join(loader));
}

static void *run(void *argument)
{
    struct loader *loader = argument;
    priority_lower();
    struct layout *layout =
        loader->from
            ? check_built(layout_derive_sharing(loader->from, &loader->changes, loader->served),
                          loader->errors)
            : load(loader->source, false, loader->served, loader->errors);
    mailbox_post(loader->mailbox, &loader->done, (struct letter){.deliver = on_done});
    return layout;
}

struct loader *loader_new(struct loop *loop, const struct config_source *source,
                          struct log_errors *errors,
                          void (*on_loaded)(void *context, struct layout *layout), void *context)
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
    layout_release(join(loader));
    mailbox_free(loader->mailbox);
    free(loader);
}

void loader_start(struct loader *loader, struct layout *served)
{
    loader->served = served ? layout_retain(served) : NULL;
    int error = pthread_create(&loader->thread, NULL, run, loader);
    loader->is_running = error == 0;
    if (error != 0) {
        log_error(loader->errors, "cannot start a thread to load the configuration: %s",
                  strerror(error));
        mailbox_post(loader->mailbox, &loader->done, (struct letter){.deliver = on_done});
    }
}

void loader_derive(struct loader *loader, struct layout *from, struct layout_changes changes,
                   struct layout *served)
{
    loader->from = layout_retain(from);
    loader->changes = changes;
    loader_start(loader, served);
}
