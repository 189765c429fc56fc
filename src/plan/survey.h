/* Made-up keys, for what arcs cannot tell. They are the same on every run. Any thread. */
#pragma once

#include <stdint.h>

#include "config/config.h"

/* Where a figure comes from. */
enum method {
    METHOD_EXACT,   /* the arcs of a ring */
    METHOD_SAMPLED, /* made-up keys */
    METHOD_KEYS,    /* the user's keys */
};

#define SURVEY_DIGITS 16
/* A ring may have millions of arcs, so it is outlined by the owner at this many even steps. */
#define SURVEY_STEPS 240

/* The form of the keys: a prefix, then random digits, perhaps inside a hash tag. */
struct survey {
    char text[PLACEMENT_TEXT_MAX + SURVEY_DIGITS + PLACEMENT_STOP_MAX +
              3]; /* with N for each digit */
    size_t digits_at;
};

/* `tag` is empty or two characters. */
void survey_init(struct survey *survey, const char *prefix, const char *tag);
void survey_end_with(struct survey *survey, const char *stop);
/* Writes the key in `room`, a copy of the survey. */
struct slice survey_key(struct survey *room, uint64_t number);
/* The owner at a step round the ring or, unless `sample` is NULL, of one of its keys. */
unsigned survey_owner_at(const struct placement *placement, struct survey *sample, unsigned step);
/* How many keys to try on this pool. */
uint64_t survey_size(const struct config_pool *pool);
/* How far off a share found with `size` keys may be, 19 times in 20. */
double survey_margin(double share, uint64_t size);
const char *method_name(enum method method);
