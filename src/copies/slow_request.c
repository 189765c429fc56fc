/* The rule that this keeps: of all the servers in a key's destination, only one has a copy that is
 * not marked stale.
 *
 *   BEGIN -> CLEAN -> CLEANED -> DECIDE --- it is nowhere else ---> SEND -> SENT -> REPLACED
 *     ^                           |  |                               ^
 *     |     TRY <-- for a read ---+  +-> MOVE -> MOVE_CLEANED -> MOVED
 *     |                           v        ^                       | it stays
 *     |   +-------------------> SEARCH <---|-----------------------+
 *     |   |                       v        |
 *     |   +- CREATE <- LEASED <- SEARCHED -+-> HOME_READ -> DISCARD -> DISCARDED -> SEARCH
 *     |      (it is nowhere)      |                |        (it is in two places)
 *     |                           v                |
 *     +- CAUGHT_UP <- TRIED <--- TRY <-------------+
 *       (it was not there)
 *
 * In a failover, only the first line is used. In a handover the key is moved home first. A key that
 * may not or cannot move is used where it is: the request is tried there, in a form that creates
 * nothing, so that it does no harm if another proxy has just moved the key.
 *
 * In a cluster, other members cannot see our marks. So SEND and TRY first delete each copy that
 * only a mark would hide, by way of CLEARED, unless its server is out. */
#include "copies/slow_request.h"

#include <assert.h>

#include "base/inlining.h"
#include "config/config.h"
#include "copies/clean.h"
#include "copies/invalidation.h"
#include "copies/lease.h"
#include "copies/move.h"
#include "copies/search.h"
#include "protocol/reply.h"
#include "server/server.h"

/* A request misses its key again only if the key moves again, which takes another reload. */
#define MISSES_MAX 4

enum state {
    BEGIN,
    CLEAN,
    CLEANED,
    DECIDE,
    MOVE,
    MOVE_CLEANED,
    MOVED,
    SEARCH,
    SEARCHED,
    HOME_READ,
    DISCARD,
    DISCARDED,
    LEASED,
    CREATE,
    TRY,
    TRIED,
    CAUGHT_UP,
    CLEARED,
    SEND,
    SENT,
    REPLACED,
};

struct slow_request {
    struct key_op op;
    struct machine machine;
    struct clean clean;
    struct search search;
    struct move move;
    struct lease lease;
    int listener;
    int server;         /* to which the request is sent */
    int replaces;       /* a server whose copy the request replaces, or SERVER_MAP_NO_ENDPOINT */
    unsigned cleared;   /* how many of the destination's others */
    enum state resumes; /* after CLEARED */
    unsigned misses;
    bool is_in_company; /* it is sent on the strength of the steps of the request ahead of it */
    bool is_overtaken;  /* a later set of its caller may have run */
    bool has_missed_in_company;
    bool may_move;
    bool may_create; /* it has the lease, or has waited for it long enough */
    struct request request;
    struct reply reply; /* of a set, while the copy that it replaces is deleted */
    char reply_line[64];
    char bytes[]; /* the request's */
};

static struct slow_request *own(const struct key_op *op)
{
    return CONTAINER_OF(op, struct slow_request, op);
}

static bool is_write(const struct key_op *op)
{
    return effect_is_write(op->parent->effect);
}

/* A touch of a disputed key counts, since a move would carry off the lifetime that it replaces. */
static bool changes_item(const struct key_op *op)
{
    return is_write(op) || (op->destination.is_disputed && op->parent->effect == EFFECT_TOUCH);
}

static bool is_counter(const struct key_op *op)
{
    const struct verb *verb = own(op)->request.verb;
    return verb->syntax == SYNTAX_DELTA || verb->id == VERB_MA;
}

static bool is_set(const struct key_op *op)
{
    return op->parent->effect == EFFECT_OVERWRITE && effect_creates(&own(op)->request);
}

/* In a cluster, a delete has to wait for another member's move even if the source has evicted the
 * key since, or that would bring it back. */
static bool needs_lease(const struct snapshot *snapshot, const struct call *call)
{
    return snapshot->is_shared && (call->verb->id == VERB_DELETE || call->verb->id == VERB_MD);
}

static bool is_noted(const struct key_op *op, enum key_note note)
{
    return !needs_lease(op->snapshot, op->parent) &&
           key_notes_has(op->router->group->notes, op->snapshot, &op->destination, op->parent->key,
                         note, loop_now(op->router->loop));
}

static void add_note(const struct key_op *op, enum key_note note)
{
    key_notes_add(op->router->group->notes, op->snapshot, &op->destination, op->parent->key, note,
                  loop_now(op->router->loop));
}

static void note_guest(const struct key_op *op)
{
    if (op->destination.is_guest)
        invalidation_guest_written(key_op_server(op, op->destination.home), op->parent->key,
                                   op->destination.pool, own(op)->listener);
}

/* Endings */

static int end(struct key_op *op, const struct reply *reply)
{
    struct slow_request *slow = own(op);
    lease_release(op, &slow->lease);
    if (is_write(op) && slow->server == op->destination.home)
        note_guest(op);
    return key_op_end(op, reply);
}

static int fail(struct key_op *op, const struct reply *error)
{
    if (op->parent->effect == EFFECT_OVERWRITE)
        invalidation_key_is_unknown(op->snapshot, &op->destination, op->parent->key);
    return end(op, error);
}

/* Ends with the server's reply under another first word, for a classic reply or for a meta one. */
static int end_as(struct key_op *op, struct slice classic, struct slice meta)
{
    const struct request *request = &own(op)->request;
    char text[REPLY_LINE_MAX];
    struct slice line = classic;
    assert(op->reply);
    if (op->call.verb->syntax == SYNTAX_META) {
        assert(op->reply->bytes.size <= sizeof text);
        line = slice_between(
            text, put_slice(put_slice(text, meta), slice_after(op->reply->bytes, meta.size)));
    }
    struct reply reworded;
    reply_parse(&reworded, line, request->base64 ? request->key : SLICE(""));
    reworded.cas_offset = op->reply->cas_offset;
    return end(op, &reworded);
}

/* First, a stale copy at home is deleted. */

static int begin(struct key_op *op)
{
    int home = op->destination.home;
    own(op)->is_in_company = false;
    own(op)->cleared = 0;
    if (home == SERVER_MAP_NO_ENDPOINT || key_op_is_late(op) || own(op)->misses >= MISSES_MAX ||
        own(op)->is_overtaken)
        return fail(op, NULL);
    return key_op_check(op, home) == JOURNAL_CLEAN ? DECIDE : key_op_lock(op, CLEAN);
}

static int clean(struct key_op *op)
{
    return clean_home(op, &own(op)->clean, CLEANED);
}

static int cleaned(struct key_op *op)
{
    if (own(op)->clean.is_clean)
        return DECIDE;
    if (op->parent->effect != EFFECT_OVERWRITE)
        return fail(op, NULL);
    /* It needs nothing that is there, and the key stays marked. */
    invalidation_key_is_unknown(op->snapshot, &op->destination, op->parent->key);
    return SEND;
}

static int try_at(struct key_op *op, int server)
{
    own(op)->server = server;
    return TRY;
}

static int decide(struct key_op *op)
{
    const struct slow_request *slow = own(op);
    const struct destination *destination = &op->destination;
    if (destination->readable_count == 0 || (!destination->is_disputed && is_noted(op, NOTE_MOVED)))
        return SEND;
    /* A counter is seldom created again elsewhere, and often too busy to search for each time. */
    if (slow->misses == 0 && (!changes_item(op) || (is_counter(op) && is_noted(op, NOTE_AT_HOME))))
        return try_at(op, destination->home);
    return slow->may_move && !destination->is_disputed ? key_op_lock(op, MOVE) : SEARCH;
}

/* Moving the key home */

/* The first of the destination's others, from number `from` on, that is in and may have a copy
 * which no move would take. `other_count` if there is none. */
static unsigned find_hidden_copy(struct key_op *op, unsigned from)
{
    for (; from < op->destination.other_count; from++) {
        const struct other *other = &op->destination.others[from];
        if (op->snapshot->endpoints[other->endpoint].is_out)
            continue;
        enum journal_verdict verdict = key_op_check(op, other->endpoint);
        if (!other->is_readable || verdict == JOURNAL_STALE || verdict == JOURNAL_DOUBTFUL)
            break;
    }
    return from;
}

/* It has the lock, for which it may have waited behind another mover of the key. */
static int move(struct key_op *op)
{
    if (is_noted(op, NOTE_MOVED)) {
        own(op)->may_move = false;
        return DECIDE;
    }
    return key_op_is_late(op) ? fail(op, NULL) : clean_home(op, &own(op)->clean, MOVE_CLEANED);
}

static int move_cleaned(struct key_op *op)
{
    /* Only a search lets a disputed key get here. */
    own(op)->move.is_expected =
        op->destination.is_disputed || needs_lease(op->snapshot, op->parent);
    return own(op)->clean.is_clean ? move_home(op, &own(op)->move, MOVED) : CLEANED;
}

static int moved(struct key_op *op)
{
    const struct destination *destination = &op->destination;
    enum move_result result = own(op)->move.result;
    bool stays = result == MOVE_STAYS || result == MOVE_REFUSED;
    /* The move has made a guest even if no write follows, as for a touch. */
    if (result != MOVE_NOTHING)
        note_guest(op);
    if (result == MOVE_HOME_FAILED)
        return fail(op, NULL);
    own(op)->may_move = false;
    /* Only a write marks the copies that it could not reach or may not read. */
    if (is_write(op))
        invalidation_write_begins(op->snapshot, destination, op->parent->key);
    bool is_only_at_home =
        result <= MOVE_DONE && destination->readable_count == destination->other_count;
    if (op->snapshot->is_shared)
        is_only_at_home &= find_hidden_copy(op, 0) == destination->other_count;
    else if (is_write(op))
        is_only_at_home = !stays;
    /* For a disputed key, the note only spares others the attempt. */
    if (is_only_at_home || destination->is_disputed)
        add_note(op, NOTE_MOVED);
    if (stays)
        return SEARCH;
    return destination->is_disputed ? try_at(op, destination->home) : SEND;
}

/* Finding it where it is */

static int search(struct key_op *op)
{
    key_op_unlock(op);
    return search_others(op, &own(op)->search, SEARCHED);
}

static int searched(struct key_op *op)
{
    struct slow_request *slow = own(op);
    const struct destination *destination = &op->destination;
    bool creates = effect_creates(&slow->request);
    if (slow->search.source == SERVER_MAP_NO_ENDPOINT) {
        if (!destination->is_disputed)
            return SEND;
        if (slow->misses == 0)
            return try_at(op, destination->home);
        return creates && !slow->may_create
                   ? lease_take(op, &slow->lease, SERVER_MAP_NO_ENDPOINT, LEASED)
                   : SEND;
    }
    if (!changes_item(op))
        return try_at(op, slow->search.source);
    if (slow->may_move)
        return key_op_lock(op, MOVE);
    /* The key cannot be copied, but a set needs no copy. */
    if (is_set(op) && !destination->is_disputed && slow->move.result != MOVE_REFUSED) {
        slow->replaces = slow->search.source;
        return SEND;
    }
    struct request request;
    request_init_gets(&request, op->parent->key);
    return key_op_send(op, destination->home, &request, HOME_READ);
}

/* A key that is in two places is in the middle of another proxy's move, and either copy may be the
 * one that goes. If that lasts, the home's is kept. */
static int home_read(struct key_op *op)
{
    if (key_op_has_missed(op))
        return try_at(op, own(op)->search.source);
    return key_op_has_hit(op) ? key_op_retry(op, SEARCH, DISCARD) : fail(op, NULL);
}

static int discard(struct key_op *op)
{
    return key_op_delete(op, own(op)->search.source, DISCARDED);
}

static int discarded(struct key_op *op)
{
    if (key_op_has_failed(op))
        key_op_leave_copy(op, own(op)->search.source);
    else if (key_op_has_hit(op))
        key_op_count(op, OLD_COPY_DISCARDED);
    return key_op_is_late(op) ? fail(op, NULL) : SEARCH;
}

/* Either way it starts again, as another proxy may have created the key, or be about to. */
static int leased(struct key_op *op)
{
    own(op)->misses = 0;
    return own(op)->lease.is_granted ? CREATE : key_op_retry(op, SEARCH, CREATE);
}

static int create(struct key_op *op)
{
    own(op)->may_create = true;
    return SEARCH;
}

/* Sending */

/* Somebody may create the key between two requests, so that only the second finds it. A read is
 * then sent again, counts add up in any order, and a set makes the one before it needless. */
static bool can_follow(const struct key_op *op, const struct key_op *next)
{
    const struct request *first = &own(op)->request;
    const struct request *second = &own(next)->request;
    if (!changes_item(next))
        return next->parent->effect == EFFECT_NONE || !changes_item(op);
    if (is_set(op))
        return is_set(next);
    return is_counter(op) && first->verb == second->verb &&
           effect_creates(first) == effect_creates(second);
}

/* The caller's next request for the key goes along, on the same connection and so in order. A busy
 * key would otherwise get one request through in each round trip. */
static void take_along_next(struct key_op *op, bool is_try)
{
    struct key_turn *behind = op->turn.behind;
    if (!behind || !behind->is_waiting)
        return;
    struct key_op *next = CONTAINER_OF(behind, struct key_op, turn);
    /* A request that had missed before the search found nothing need not search for itself. */
    bool is_final =
        !is_try && own(next)->has_missed_in_company && !effect_creates(&own(next)->request);
    if (next->snapshot != op->snapshot || next->destination.pool != op->destination.pool ||
        !can_follow(op, next) || (!is_try && !is_final && !op->destination.is_disputed) ||
        key_op_check(next, own(op)->server) != JOURNAL_CLEAN)
        return;
    own(next)->is_in_company = true;
    own(next)->server = own(op)->server;
    next->machine->state = is_final ? SEND : TRY;
    key_turn_release(&op->router->queues, behind);
}

static int send_request(struct key_op *op, bool is_try, enum state next)
{
    struct slow_request *slow = own(op);
    if (op->snapshot->is_shared && is_write(op) &&
        (slow->cleared = find_hidden_copy(op, slow->cleared)) < op->destination.other_count) {
        slow->resumes = is_try ? TRY : SEND;
        return key_op_delete(op, op->destination.others[slow->cleared].endpoint, CLEARED);
    }
    struct request request = slow->request;
    key_op_unlock(op);
    if (is_write(op))
        invalidation_write_begins(op->snapshot, &op->destination, op->parent->key);
    if (slow->server == op->destination.home)
        key_op_limit_lifetime(op, &request);
    bool is_last_step = slow->replaces == SERVER_MAP_NO_ENDPOINT;
    if (is_last_step)
        take_along_next(op, is_try);
    if (is_try)
        effect_forbid_creation(&request, key_op_server(op, slow->server)->abilities & HAS_CAS);
    else if (is_last_step)
        key_turn_leave(&op->router->queues, &op->turn);
    return key_op_send(op, slow->server, &request, next);
}

static int cleared(struct key_op *op)
{
    struct slow_request *slow = own(op);
    if (key_op_has_failed(op))
        return fail(op, NULL);
    invalidation_delete_ended(key_op_server(op, op->destination.others[slow->cleared++].endpoint),
                              op->parent->key, op->finding.ticket, false);
    return (int)slow->resumes;
}

static int try_once(struct key_op *op)
{
    return send_request(op, true, TRIED);
}

static bool has_found_no_item(const struct key_op *op)
{
    const struct reply *reply = op->reply;
    if (own(op)->server != op->destination.home && !is_write(op) &&
        (key_op_has_failed(op) || !key_op_trusts(op, own(op)->server)))
        return true;
    return key_op_has_missed(op) || (reply && op->call.verb->sends_value &&
                                     (reply->kind == REPLY_NOT_STORED || reply->kind == REPLY_NS));
}

static int try_again(struct key_op *op)
{
    struct slow_request *slow = own(op);
    if (slow->is_in_company) {
        slow->has_missed_in_company = true;
        slow->misses += slow->misses == 0 && !changes_item(op);
    } else if (++slow->misses == MISSES_MAX && is_write(op) && !effect_creates(&slow->request)) {
        /* An append that makes the item too large gets the same reply as one that finds none. */
        return end(op, op->reply);
    }
    if (!is_set(op) || op->turn.ahead || !op->turn.behind || op->turn.behind->is_waiting)
        return key_op_await_turn(op, BEGIN);
    /* The sets behind it have been sent too, and will have been answered when this has. */
    struct request request;
    request_init(&request, &verbs[VERB_VERSION], SLICE(""));
    return key_op_send(op, slow->server, &request, CAUGHT_UP);
}

static int tried(struct key_op *op)
{
    /* Whatever is still ahead of it in the queue has missed. */
    if (has_found_no_item(op) || (op->turn.ahead && !is_write(op)))
        return try_again(op);
    for (struct key_turn *turn = op->turn.ahead; turn && is_set(op); turn = turn->ahead)
        own(CONTAINER_OF(turn, struct key_op, turn))->is_overtaken = true;
    if (!op->reply || op->reply->kind == REPLY_SERVER_ERROR)
        return fail(op, op->reply);
    if (op->destination.is_disputed && is_counter(op) && own(op)->server == op->destination.home &&
        !is_noted(op, NOTE_AT_HOME))
        add_note(op, NOTE_AT_HOME);
    if (!key_op_has_failed(op) && effect_is_add(&own(op)->request))
        return end_as(op, SLICE("NOT_STORED\r\n"), SLICE("NS"));
    return end(op, op->reply);
}

static int caught_up(struct key_op *op)
{
    return op->reply ? BEGIN : fail(op, NULL);
}

static int send_home(struct key_op *op)
{
    own(op)->server = op->destination.home;
    return send_request(op, false, SENT);
}

static int sent(struct key_op *op)
{
    struct slow_request *slow = own(op);
    enum verb_id verb = slow->request.verb->id;
    if (slow->replaces != SERVER_MAP_NO_ENDPOINT)
        key_op_leave_copy(op, slow->replaces);
    if (slow->replaces != SERVER_MAP_NO_ENDPOINT && op->reply &&
        op->reply->bytes.size <= sizeof slow->reply_line) {
        slow->reply = *op->reply;
        slow->reply.bytes.data =
            memcpy(slow->reply_line, op->reply->bytes.data, op->reply->bytes.size);
        return key_op_delete(op, slow->replaces, REPLACED);
    }
    /* Reads miss a stale copy, so a delete must too, or two deletes could claim one item. */
    if (!slow->clean.is_clean && (verb == VERB_DELETE || verb == VERB_MD) && key_op_has_hit(op))
        return end_as(op, SLICE("NOT_FOUND\r\n"), SLICE("NF"));
    return end(op, op->reply);
}

static int replaced(struct key_op *op)
{
    return op->snapshot->is_shared && key_op_has_failed(op) ? fail(op, NULL)
                                                            : end(op, &own(op)->reply);
}

static key_op_state *const states[] = {
    [BEGIN] = begin,         [CLEAN] = clean,         [CLEANED] = cleaned,
    [DECIDE] = decide,       [MOVE] = move,           [MOVE_CLEANED] = move_cleaned,
    [MOVED] = moved,         [SEARCH] = search,       [SEARCHED] = searched,
    [HOME_READ] = home_read, [DISCARD] = discard,     [DISCARDED] = discarded,
    [LEASED] = leased,       [CREATE] = create,       [TRY] = try_once,
    [TRIED] = tried,         [CAUGHT_UP] = caught_up, [SEND] = send_home,
    [SENT] = sent,           [REPLACED] = replaced,   [CLEARED] = cleared,
};

ALWAYS_INLINE bool slow_request_is_needed(struct router *router,
                                          const struct destination *destination,
                                          const struct call *call)
{
    if (destination->other_count > 0 &&
        (call->effect != EFFECT_NONE || destination->readable_count > 0) &&
        (destination->is_guest || destination->is_disputed || destination->readable_count == 0 ||
         needs_lease(router->current, call) ||
         !key_notes_has(router->group->notes, router->current, destination, call->key, NOTE_MOVED,
                        loop_now(router->loop))))
        return true;
    if (destination->home == SERVER_MAP_NO_ENDPOINT)
        return false;
    const struct server *server = router->current->endpoints[destination->home].server;
    enum journal_role role = destination_role(destination, destination->home);
    if ((server->journal_roles & role) &&
        journal_check(server->journal, call->key, role, JOURNAL_POOL(destination->pool), NULL) !=
            JOURNAL_CLEAN)
        return true;
    return key_queues_have(&router->queues, call);
}

size_t slow_request_start(struct router *router, int listener,
                          const struct destination *destination, struct call *call,
                          const struct request *request)
{
    size_t size = sizeof(struct slow_request) + request_borrowed_size(request);
    struct key_op *op = key_op_new(router, call, destination, size);
    if (!op)
        return 0;
    struct slow_request *slow = own(op);
    memset(&slow->machine, 0,
           offsetof(struct slow_request, request) - offsetof(struct slow_request, machine));
    slow->clean = (struct clean){.is_for_use = true, .is_clean = true};
    slow->move.conflict = changes_item(op) ? MOVE_WAITS : MOVE_KEEPS_BOTH;
    slow->listener = listener;
    slow->server = slow->replaces = SERVER_MAP_NO_ENDPOINT;
    slow->may_move = changes_item(op)
                         ? !destination->stays
                         : destination->home == destination->owner && !destination->is_disputed;
    request_copy(&slow->request, slow->bytes, request);
    key_op_start(op, &slow->machine, states);
    return size;
}
