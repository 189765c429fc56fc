#include "cli/status/fetch.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "admin/control_socket.h"
#include "base/field.h"

#define MEMBERS_PERIOD (10 * MILLISECOND)
#define MEMBERS_PATIENCE SECOND

static bool has_sentences(const json_t *document, const char *member)
{
    const json_t *list = json_object_get(document, member);
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (!json_is_string(json_array_get(list, i)))
            return false;
    }
    return json_is_array(list);
}

static json_t *read_document(FILE *answer)
{
    char *line = NULL;
    size_t room = 0;
    json_t *document = getline(&line, &room, answer) > 0 ? json_loads(line, 0, NULL) : NULL;
    free(line);
    if (has_sentences(document, "problems") && has_sentences(document, "unfinished"))
        return document;
    json_decref(document);
    return NULL;
}

bool status_fetch_found_rejection(const struct control_link *link)
{
    return strcmp(link->line, CONTROL_SOCKET_REJECTED) == 0;
}

json_t *status_fetch(struct control_link *link, const char *request, int64_t patience)
{
    const char *line = control_link_ask(link, request, patience);
    json_t *document = NULL;
    if (strcmp(line, CONTROL_SOCKET_DOCUMENT) == 0 || status_fetch_found_rejection(link))
        document = read_document(link->answer);
    if (!document)
        control_link_explain(link);
    return document;
}

/* A member begins to read the others' records when it is first asked for its status. */
json_t *status_fetch_with_members(struct control_link *link)
{
    for (int64_t deadline = clock_now() + MEMBERS_PATIENCE;; usleep(MEMBERS_PERIOD)) {
        json_t *document = status_fetch(link, CONTROL_SOCKET_STATUS, CONTROL_LINK_PATIENCE);
        const json_t *cluster = json_object_get(document, "cluster");
        if (!json_is_null(json_object_get(cluster, "members")) ||
            !field_flag(cluster, "has_lease") || clock_now() > deadline)
            return document;
        json_decref(document);
    }
}
