#include "client/slot.h"

#include "base/inlining.h"
#include "protocol/dialect.h"
#include "protocol/request_write.h"

#define ERROR_PARTIAL "SERVER_ERROR not every server was flushed\r\n"

/* Keeping the request */

ALWAYS_INLINE size_t slot_text_size(const struct request *request)
{
    const struct meta_flag *opaque = request_flag(request, 'O');
    return request->key.size + (opaque ? opaque->text.size : 0) + request->flag_count;
}

static unsigned hidden_replies(const struct request *request)
{
    if (request->noreply)
        return ~0U;
    if (request->verb->syntax == SYNTAX_KEYS)
        return REPLY_BIT(REPLY_END);
    return request->quiet ? request->verb->quiet : 0;
}

static void describe_flags(struct slot *slot, const struct request *request, char *to)
{
    const struct meta_flag *opaque = request_flag(request, 'O');
    if (opaque) {
        slot->opaque_size = (uint8_t)opaque->text.size;
        to = put_slice(to, opaque->text);
    }
    for (unsigned i = 0; i < request->flag_count; i++)
        to[i] = request->flags[i].letter;
    slot->shows_cas |= request_flag(request, 'c') != NULL;
}

ALWAYS_INLINE struct slice slot_describe(struct slot *slot, const struct request *request)
{
    const struct verb *verb = request->verb;
    char *key_end = put_slice(slot->text, request->key);
    slot->verdict = NULL;
    slot->hidden = hidden_replies(request);
    slot->written = (unsigned)request->value.size;
    slot->echo = request->echo;
    slot->shows_cas = verb->shows_cas;
    slot->is_in_get =
        request->echo.is_binary ? binary_is_quiet_read(request->echo) : verb->syntax == SYNTAX_KEYS;
    slot->is_stripped = false;
    slot->fails_silently = verb->fetches_value || request->noreply;
    slot->asks_meta = verb->misses & REPLY_BIT(REPLY_EN);
    slot->base64 = request->base64;
    slot->is_own_wording = request->is_own_wording;
    slot->opaque_size = 0;
    slot->letter_count = (uint8_t)request->flag_count;
    if (request->flag_count > 0)
        describe_flags(slot, request, key_end);
    slot->is_plain = !slot->shows_cas && !request->echo.is_binary;
    return slice_between(slot->text, key_end);
}

void slot_strip_key(struct slot *slot, size_t size)
{
    struct slice *key = &slot->request.call.key;
    *key = slice_after(*key, key->size - size);
    slot->is_stripped = true;
    slot->is_plain = false;
}

void slot_set_verdict(struct slot *slot, const char *verdict)
{
    slot->verdict = verdict;
    slot->is_plain = false;
    slot->request.pool_stats = NULL;
}

static struct slice sent_key(const struct slot *slot)
{
    struct slice stored = slot->request.call.key;
    return slice_between(slot->text, stored.data + stored.size);
}

static struct slice opaque_of(const struct slot *slot)
{
    return (struct slice){slot->text + sent_key(slot).size, slot->opaque_size};
}

static struct slice letters_of(const struct slot *slot)
{
    return (struct slice){opaque_of(slot).data + slot->opaque_size, slot->letter_count};
}

void slot_recall(const struct slot *slot, struct request *request)
{
    request_init(request, slot->request.call.verb, slot->request.call.key);
    request->echo = slot->echo;
    request->base64 = slot->base64;
    request->is_own_wording = slot->is_own_wording;
    struct slice letters = letters_of(slot);
    for (size_t i = 0; i < letters.size; i++)
        request_add_text(request, letters.data[i],
                         letters.data[i] == 'O' ? opaque_of(slot) : SLICE(""));
}

/* Wording the reply */

static struct slice error_of(const struct slot *slot)
{
    return slot->request.call.verb->id == VERB_FLUSH_ALL ? SLICE(ERROR_PARTIAL)
                                                         : SLICE(REPLY_SERVER_FAILED);
}

/* A failed read is a miss: clients cope with no form of error in its place. */
static struct slice word_failure(const struct slot *slot, char *room)
{
    if (slot->asks_meta && !(slot->hidden & REPLY_BIT(REPLY_EN))) {
        struct request request;
        slot_recall(slot, &request);
        request.key = sent_key(slot);
        return slice_between(room, request_write_miss(room, &request));
    }
    return slot->fails_silently ? SLICE("") : error_of(slot);
}

/* Keeps them in the order of the line. */
static void add_edit(struct line_edit *edits, size_t *count, struct line_edit edit)
{
    size_t at = (*count)++;
    for (; at > 0 && edits[at - 1].old.data > edit.old.data; at--)
        edits[at] = edits[at - 1];
    edits[at] = edit;
}

/* Puts the client's opaque, CAS number and key into the reply's line. */
static struct slice word_text(const struct slot *slot, const struct reply *reply, char *room,
                              struct slice *head)
{
    struct line_edit edits[3];
    size_t count = 0;
    char flag[sizeof " O" + META_TOKEN_MAX];
    if (reply->tag.size > 0) {
        struct slice letters = letters_of(slot);
        char *end = memchr(letters.data, 'O', letters.size)
                        ? put_slice(put_slice(flag, SLICE(" O")), opaque_of(slot))
                        : flag;
        add_edit(edits, &count, (struct line_edit){reply->tag, slice_between(flag, end)});
    }
    char digits[NUMBER_DIGITS_MAX];
    uint64_t cas = slot->shows_cas ? reply_cas(reply) : 0;
    if (cas != 0)
        add_edit(edits, &count,
                 (struct line_edit){reply_cas_digits(reply),
                                    slice_between(digits, put_number(digits, cas))});
    char key[KEY_ECHO_MAX];
    struct line_edit echo;
    if (slot->is_stripped &&
        key_echo_restore(&echo, key, reply, sent_key(slot), slot->request.call.key))
        add_edit(edits, &count, echo);

    char *end = room;
    struct slice rest = reply->bytes;
    for (const struct line_edit *edit = edits; edit < edits + count; edit++) {
        struct slice before = slice_between(rest.data, edit->old.data);
        end = put_slice(put_slice(end, before), edit->new);
        rest = slice_after(rest, before.size + edit->old.size);
    }
    *head = slice_between(room, end);
    return rest;
}

static struct slice word_binary(const struct slot *slot, const struct reply *reply, char *room,
                                struct slice *head)
{
    struct reply own;
    if (slot->verdict || !reply) {
        reply_parse(&own, slot->verdict ? slice_of(slot->verdict) : error_of(slot), SLICE(""));
        reply = &own;
    }
    struct slice value;
    struct slice frame =
        slice_between(room, binary_write_reply(room, slot->echo, sent_key(slot), reply, &value));
    if (value.size == 0)
        return frame;
    *head = frame;
    return value;
}

struct slice slot_word(const struct slot *slot, const struct reply *reply, char room[SLOT_HEAD_MAX],
                       struct slice *head)
{
    *head = SLICE("");
    if (slot->echo.is_binary)
        return word_binary(slot, reply, room, head);
    if (slot->verdict)
        return slice_of(slot->verdict);
    if (!reply)
        return word_failure(slot, room);
    if (slot->hidden & REPLY_BIT(reply->kind))
        return SLICE("");
    return word_text(slot, reply, room, head);
}

ALWAYS_INLINE struct slice slot_trailer(const struct slot *slot)
{
    if (!slot->ends_get)
        return SLICE("");
    if (slot->is_get_denied)
        return SLICE(REPLY_DENIED);
    return slot->is_get_refused ? SLICE(ERROR_UNSUPPORTED) : SLICE("END\r\n");
}
