#include "placement/scheme.h"

#define SCHEME_ADDRESS(name) &(name),
static const struct placement_scheme *const schemes[] = {SCHEMES(SCHEME_ADDRESS)};

const struct placement_scheme *placement_scheme_at(size_t index)
{
    return index < COUNT_OF(schemes) ? schemes[index] : NULL;
}

const struct placement_scheme *placement_scheme_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        if (strcmp(schemes[i]->name, name) == 0)
            return schemes[i];
    }
    return NULL;
}

const char *placement_scheme_name(const struct placement_scheme *scheme)
{
    return scheme->name;
}
