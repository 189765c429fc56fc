#include "protocol/dialect.h"

#include <ctype.h>

#include "protocol/login.h"
#include "protocol/request.h"

#define RELEASE(major, minor, patch) ((major)*1000000U + (minor)*1000U + (patch))

/* memcached reads lines of its file of passwords up to this size. */
#define LOGIN_SIZE_MAX 256

static const struct {
    unsigned release;
    unsigned abilities;
} gains[] = {
    {RELEASE(1, 0, 0), CAN_ADMIN | IS_CACHE | HAS_CRAWLER | HAS_CAS | EVICTS | LOSES_MEMORY},
    {RELEASE(1, 5, 3), CAN_GAT},
    {RELEASE(1, 6, 0), CAN_TELL_LIFETIME},
    {RELEASE(1, 6, 9), CAN_DUMP},
    /* Before this, a server refuses an `ms` and then runs its value as commands. */
    {RELEASE(1, 6, 10), CAN_META},
    /* Before this, `md` compares the item's CAS number with 0, whatever the request says. */
    {RELEASE(1, 6, 13), CAN_MD_CAS},
};

static const struct {
    const char *name;
    const char *usual;
    unsigned ability; /* that any other value takes away */
} settings[] = {
    {"proxy_enabled", "no", IS_CACHE},   {"dump_enabled", "yes", CAN_DUMP},
    {"lru_crawler", "yes", HAS_CRAWLER}, {"cas_enabled", "yes", HAS_CAS},
    {"evictions", "on", EVICTS},         {"memory_file", "(null)", LOSES_MEMORY},
};

static const struct {
    unsigned lacks; /* any of these */
    unsigned has;   /* all of these */
    const char *text;
} limits[] = {
    {CAN_ADMIN, 0,
     "it has no `stats`, so it is taken for a proxy such as twemproxy, and flush_all fails"},
    {CAN_GAT, 0, "gat and gats fail"},
    {CAN_META, 0,
     "meta commands fail, and so do binary commands that create a counter or have a key with a "
     "space"},
    {CAN_TELL_LIFETIME, 0,
     "a handover cannot move its keys, so they are used where they are, and given up when it ends"},
    {CAN_LIST, 0,
     "it cannot list its keys, so a handover gives up those that have not moved in time"},
    {HAS_CAS, IS_CACHE, "its CAS numbers are off, so a move can lose another proxy's write"},
    {IS_CACHE, 0,
     "it is a proxy, so a purge, which begins if it joins a pool or misses a flush_all, lasts "
     "until mcring restarts"},
};

/* Reading */

/* 0 unless the text starts with three numbers, as memcached's does. */
static unsigned release_of(struct slice text)
{
    unsigned release = 0;
    for (int part = 0; part < 3; part++) {
        struct slice digits = {text.data, 0};
        uint64_t number = 0;
        while (digits.size < text.size && isdigit((unsigned char)text.data[digits.size]))
            digits.size++;
        text = slice_after(text, digits.size);
        if (!slice_to_number(digits, 999, &number) ||
            (part < 2 && !slice_starts_with(text, SLICE("."))))
            return 0;
        text = slice_after(text, part < 2);
        release = release * 1000 + (unsigned)number;
    }
    return release;
}

bool dialect_read_version(struct dialect *dialect, struct slice line)
{
    line = slice_trim(line);
    struct slice word = slice_next_word(&line);
    struct slice version = slice_next_word(&line);
    if (!slice_equal(word, SLICE("VERSION")) || version.size == 0)
        return false;
    *dialect = (struct dialect){0};
    for (size_t i = 0; i < version.size && i + 1 < sizeof dialect->version; i++)
        dialect->version[i] = isgraph((unsigned char)version.data[i]) ? version.data[i] : '?';
    for (size_t i = 0; i < COUNT_OF(gains) && gains[i].release <= release_of(version); i++)
        dialect->abilities |= gains[i].abilities;
    return true;
}

static void read_setting(struct dialect *dialect, struct slice line)
{
    struct slice word = slice_next_word(&line);
    struct slice name = slice_next_word(&line);
    /* Every memcached has settings. */
    if (!slice_equal(word, SLICE("STAT")) && !slice_equal(word, SLICE("END")))
        dialect->abilities &= ~(unsigned)IS_CACHE;
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (slice_equal(name, slice_of(settings[i].name)) &&
            !slice_equal(slice_trim(line), slice_of(settings[i].usual)))
            dialect->abilities &= ~settings[i].ability;
    }
}

void dialect_read_settings(struct dialect *dialect, struct slice reply)
{
    while (reply.size > 0) {
        const char *feed = memchr(reply.data, '\n', reply.size);
        struct slice line = feed ? slice_between(reply.data, feed + 1) : reply;
        read_setting(dialect, slice_trim(line));
        reply = slice_after(reply, line.size);
    }
}

const char *dialect_refusal(struct slice reply)
{
    if (slice_starts_with(reply, SLICE("ERROR Too many open connections")))
        return "it is at its connection limit (memcached's -c), and needs a connection to spare";
    if (slice_starts_with(reply, SLICE(LOGIN_ERROR_MISSING)))
        return "it requires authentication (memcached's -Y), and its pool has no `login`";
    if (slice_starts_with(reply, SLICE(LOGIN_ERROR_WRONG)))
        return "it refuses the user or the password of its pool's `login`";
    return NULL;
}

const char *dialect_next_limit(const struct dialect *dialect, unsigned *next)
{
    while (dialect->version[0] && *next < COUNT_OF(limits)) {
        unsigned index = (*next)++;
        if (!dialect_has(dialect, limits[index].lacks) && dialect_has(dialect, limits[index].has))
            return limits[index].text;
    }
    return NULL;
}

bool dialect_can_be_misread(const struct request *request)
{
    /* A login is a `set` whose value is a name, a space and a password. */
    return request->verb->id == VERB_MS ||
           (request->verb->id == VERB_SET && request->value.size <= LOGIN_SIZE_MAX &&
            memchr(request->value.data, ' ', request->value.size));
}

/* Rewording */

static enum verb_id classic_store(const struct request *request, bool compares)
{
    const struct meta_flag *mode = request_flag(request, 'M');
    switch (mode ? mode->text.data[0] : 'S') {
    case 'S':
        return compares ? VERB_CAS : VERB_SET;
    case 'E':
        return compares ? VERB_COUNT : VERB_ADD;
    case 'R':
        return compares ? VERB_CAS : VERB_REPLACE;
    case 'A':
        return compares ? VERB_COUNT : VERB_APPEND;
    default:
        return compares ? VERB_COUNT : VERB_PREPEND;
    }
}

/* VERB_COUNT if there is none. It knows only the flags that mcring itself writes. */
static enum verb_id classic_verb(const struct request *request, bool compares)
{
    switch (request->verb->id) {
    case VERB_MS:
        return classic_store(request, compares);
    case VERB_MD:
        return compares ? VERB_CAS : VERB_DELETE;
    case VERB_MG:
        return request_flag(request, 'T') && !request_flag(request, 'v') ? VERB_TOUCH : VERB_COUNT;
    case VERB_ME:
        return VERB_GETS;
    case VERB_MA:
        if (compares || request_flag(request, 'N'))
            return VERB_COUNT;
        return request_flag(request, 'M')->text.data[0] == 'I' ? VERB_INCR : VERB_DECR;
    default:
        return VERB_COUNT;
    }
}

static const struct request *reword(const struct request *request, struct request *room)
{
    const struct meta_flag *cas = request_flag(request, 'C');
    enum verb_id verb = classic_verb(request, cas && cas->number != 0);
    if (verb == VERB_COUNT)
        return NULL;
    request_init(room, &verbs[verb], request->key);
    room->value = request->verb->sends_value ? request->value : SLICE("");
    /* To delete by CAS number is to store an item that has expired. */
    room->exptime = request->verb->id == VERB_MD ? -1 : 0;
    for (const struct meta_flag *flag = request->flags; flag < request->flags + request->flag_count;
         flag++) {
        if (flag->letter == 'C' || flag->letter == 'D')
            room->number = flag->number;
        else if (flag->letter == 'F')
            room->client_flags = (uint32_t)flag->number;
        else if (flag->letter == 'T')
            room->exptime = flag->lifetime;
    }
    return room;
}

/* For a key that no classic command can name. An `ms` draws the same replies as an `md`. */
static const struct request *expire_by_cas(const struct request *request, struct request *room)
{
    const struct meta_flag *cas = request_flag(request, 'C');
    if (!cas)
        return request;
    request_init_meta(room, VERB_MS, request->key, "");
    room->value = SLICE("");
    request_add_number(room, 'C', cas->number);
    request_add_lifetime(room, 'T', -1);
    return room;
}

const struct request *dialect_adapt(unsigned abilities, const struct request *request,
                                    struct request *room)
{
    unsigned lacking = request->verb->needs & ~abilities;
    if (lacking == 0)
        return request;
    if (!request->is_own_wording)
        return lacking == CAN_MD_CAS ? request : NULL;
    if (request->base64)
        return lacking == CAN_MD_CAS ? expire_by_cas(request, room) : NULL;
    bool asks_lifetime = request->verb->id == VERB_MG && request_flag(request, 't');
    return asks_lifetime && (abilities & CAN_TELL_LIFETIME) ? request : reword(request, room);
}
