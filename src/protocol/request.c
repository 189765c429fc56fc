#include "protocol/request.h"

bool request_needs_base64(struct slice key)
{
    return memchr(key.data, ' ', key.size) || memchr(key.data, '\n', key.size) ||
           memchr(key.data, '\0', key.size);
}

bool request_can_name(struct slice key)
{
    return key.size <= BINARY_KEY_SIZE_MAX || !request_needs_base64(key);
}

void request_init_meta(struct request *request, enum verb_id verb, struct slice key,
                       const char *letters)
{
    request_init(request, &verbs[verb], key);
    request->base64 = request_needs_base64(key);
    request->is_own_wording = true;
    for (; *letters; letters++)
        request->flags[request->flag_count++] = (struct meta_flag){.letter = *letters};
}

void request_init_delete(struct request *request, struct slice key)
{
    request_init_meta(request, request_needs_base64(key) ? VERB_MD : VERB_DELETE, key, "");
}

void request_init_delete_by_cas(struct request *request, struct slice key, uint64_t cas)
{
    request_init_meta(request, VERB_MD, key, "");
    if (cas != 0)
        request_add_number(request, 'C', cas);
}

/* An `mg` would take the right to refill a stale item. */
void request_init_gets(struct request *request, struct slice key)
{
    if (request_needs_base64(key))
        request_init_meta(request, VERB_MG, key, "c");
    else
        request_init(request, &verbs[VERB_GETS], key);
}

void request_init_peek(struct request *request, struct slice key)
{
    request_init_meta(request, VERB_ME, key, "");
}

void request_add_number(struct request *request, char letter, uint64_t number)
{
    request->flags[request->flag_count++] =
        (struct meta_flag){.letter = letter, .argument = META_NUMBER, .number = number};
}

void request_add_lifetime(struct request *request, char letter, int32_t lifetime)
{
    request->flags[request->flag_count++] =
        (struct meta_flag){.letter = letter, .argument = META_LIFETIME, .lifetime = lifetime};
}

void request_add_text(struct request *request, char letter, struct slice text)
{
    request->flags[request->flag_count++] =
        (struct meta_flag){.letter = letter, .argument = META_TEXT, .text = text};
}

size_t request_borrowed_size(const struct request *request)
{
    size_t size = request->key.size + request->value.size;
    for (unsigned i = 0; i < request->flag_count; i++)
        size += request->flags[i].argument == META_TEXT ? request->flags[i].text.size : 0;
    return size;
}

static char *relocate(struct slice *slice, char *to)
{
    char *end = put_slice(to, *slice);
    slice->data = to;
    return end;
}

void request_copy(struct request *copy, char *room, const struct request *request)
{
    memcpy(copy, request,
           offsetof(struct request, flags) + request->flag_count * sizeof *request->flags);
    room = relocate(&copy->value, relocate(&copy->key, room));
    for (unsigned i = 0; i < copy->flag_count; i++) {
        if (copy->flags[i].argument == META_TEXT)
            room = relocate(&copy->flags[i].text, room);
    }
}
