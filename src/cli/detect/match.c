#include "cli/detect/match.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"

/* Luck reaches this with a probability of e^-20, which stays small over thousands of guesses. */
#define EVIDENCE_NEEDED 20.0

/* What a guess does with one position of the server list. */
struct score {
    size_t sent;     /* keys that it sends there */
    size_t held;     /* keys that the server there holds */
    unsigned leader; /* the server that holds most of those sent, if one does (Boyer-Moore) */
    size_t lead;
};

/* Chernoff's bound, as minus the logarithm of a probability. */
static double evidence(const struct match *match)
{
    double share = match->share;
    double chance = match->chance;
    if (share <= chance)
        return 0;
    double divergence = share * log(share / chance);
    if (share < 1)
        divergence += (1 - share) * log((1 - share) / (1 - chance));
    /* An order that was fitted to the keys is the best of n! guesses. */
    double orders = match->reordered ? lgamma((double)match->roster->count + 1) : 0;
    return (double)match->distinct * divergence - orders;
}

static struct placement *build(const struct match *match)
{
    size_t count = match->roster->count;
    struct placement_server *servers = must_calloc(count, sizeof *servers);
    for (size_t i = 0; i < count; i++)
        servers[i] = roster_server(match->roster, match->order, i);
    struct placement *placement = NULL;
    if (placement_count_points(&match->options, servers, count) <= PLACEMENT_POINTS_MAX)
        placement = must(placement_new(&match->options, servers, count));
    free(servers);
    return placement;
}

static void vote(struct score *score, unsigned server)
{
    score->sent++;
    if (score->lead == 0)
        score->leader = server;
    if (score->leader == server)
        score->lead++;
    else
        score->lead--;
}

/* Returns a score for each server of the user's list, which the caller frees, or NULL. */
static struct score *measure(struct match *match, const struct sample *sample)
{
    struct placement *placement = build(match);
    if (!placement)
        return NULL;
    struct score *scores = must_calloc(match->roster->count, sizeof *scores);
    size_t hits = 0;
    for (size_t i = 0; i < sample->key_count; i++) {
        const struct sample_key *key = &sample->keys[i];
        unsigned owner = match->order[placement_locate(placement, key->key)];
        hits += owner == key->server;
        scores[key->server].held++;
        vote(&scores[owner], key->server);
    }
    placement_free(placement);

    double total = (double)sample->key_count;
    double pairs = 0;
    for (size_t i = 0; i < match->roster->count; i++)
        pairs += (double)scores[i].sent * (double)scores[i].held;
    match->share = (double)hits / total;
    match->chance = pairs / (total * total);
    match->convincing = evidence(match) >= EVIDENCE_NEEDED;
    return scores;
}

/* A scheme that goes by position, given the wrong order, still sends each server's keys to one
 * position. Returns the order that this implies, which the caller frees, or NULL. One position
 * without a clear leader gets the server that is left over. */
static unsigned *implied_order(const struct score *scores, size_t count)
{
    unsigned *order = must_calloc(count, sizeof *order);
    bool *placed = must_calloc(count, sizeof *placed);
    size_t gaps = 0;
    size_t gap = 0;
    for (size_t i = 0; i < count; i++) {
        if (4 * scores[i].lead > scores[i].sent && !placed[scores[i].leader]) {
            order[i] = scores[i].leader;
            placed[order[i]] = true;
        } else {
            gaps++;
            gap = i;
        }
    }
    for (unsigned server = 0; gaps == 1 && server < count; server++) {
        if (!placed[server])
            order[gap] = server;
    }
    free(placed);
    if (gaps <= 1)
        return order;
    free(order);
    return NULL;
}

static unsigned *given_order(size_t count)
{
    unsigned *order = must_calloc(count, sizeof *order);
    for (unsigned i = 0; i < count; i++)
        order[i] = i;
    return order;
}

double match_own_share(const struct sample *sample)
{
    const struct config_pool *pool = sample->pool;
    struct roster roster = {.servers = pool->servers, .count = pool->server_count};
    struct match match = {
        .options = pool->placement, .roster = &roster, .order = given_order(roster.count)};
    free(must(measure(&match, sample)));
    match_fini(&match);
    return match.share;
}

static int count_kept(const struct placement_options *options, const struct placement_options *own)
{
    return placement_options_equal(options, own) +
           (strcmp(options->hash_tag, own->hash_tag) == 0 &&
            strcmp(options->hash_stop, own->hash_stop) == 0 &&
            strcmp(options->unhashed_prefix, own->unhashed_prefix) == 0);
}

bool match_score(struct match *match, const struct sample *sample)
{
    size_t count = match->roster->count;
    match->order = given_order(count);
    match->kept = count_kept(&match->options, &sample->pool->placement);
    struct score *scores = measure(match, sample);
    if (!scores) {
        match_fini(match);
        return false;
    }

    struct match other = *match;
    other.order = implied_order(scores, count);
    other.reordered = true;
    free(scores);
    if (other.order)
        free(measure(&other, sample));
    if (other.convincing && other.share > match->share) {
        match_fini(match);
        *match = other;
    } else {
        match_fini(&other);
    }
    return true;
}

void match_fini(struct match *match)
{
    free(match->order);
}

static int count_rewritings(const struct match *match)
{
    return match->reordered + (match->roster->remark != NULL);
}

static int count_departures(const struct match *match)
{
    int count = 0;
    const struct placement_option *option;
    for (size_t i = 0; (option = placement_option_at(match->options.scheme, i)); i++) {
        char *text = placement_options_written(&match->options, option);
        count += text != NULL;
        free(text);
    }
    return count;
}

/* A guess that explains every key goes to the very top if luck could do that. It shows that the
 * keys lie in a few groups, which a weak hash may seem to explain too. */
static int rank(const struct match *match)
{
    return match->share == 1 ? 2 + !match->convincing : match->convincing;
}

int match_compare(const struct match *a, const struct match *b)
{
    if (rank(a) != rank(b))
        return rank(b) - rank(a);
    if (a->share != b->share)
        return a->share > b->share ? -1 : 1;
    /* Writing the servers differently is a longer reach than any options. */
    if (count_rewritings(a) != count_rewritings(b))
        return count_rewritings(a) - count_rewritings(b);
    if (a->kept != b->kept)
        return b->kept - a->kept;
    return count_departures(a) - count_departures(b);
}
