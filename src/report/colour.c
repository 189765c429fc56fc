#include "report/colour.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "config/config.h"

#define SATURATION 0.62

/* `offset` is 0 for red, 8 for green and 4 for blue. */
static unsigned char channel(double hue, double lightness, int offset)
{
    double sector = fmod(offset + 12 * hue, 12);
    double swing = SATURATION * fmin(lightness, 1 - lightness);
    return (unsigned char)(255 *
                           (lightness - swing * fmax(-1, fmin(fmin(sector - 3, 9 - sector), 1))));
}

/* Servers are mostly numbered in a row. Each number in a name turns the hue by an irrational step,
 * which keeps neighbours further apart than a hash would. */
struct colour colour_of(const struct config_server *server)
{
    static const double steps[] = {0.618034, 0.414214, 0.302776, 0.276393, 0.379796};
    const char *text = server->name ? server->name : server->address.text;
    double hue = 0;
    unsigned sum = 0;
    for (size_t part = 0; *text; part++) {
        char *end = NULL;
        unsigned number = isdigit((unsigned char)*text) ? strtoul(text, &end, 10) % 1000003
                                                        : (unsigned char)*text;
        text = end ? end : text + 1;
        hue = fmod(hue + number * steps[part % COUNT_OF(steps)], 1);
        sum += number;
    }
    double lightness = 0.42 + 0.11 * (sum % 3);
    struct colour colour;
    (void)snprintf(colour.text, sizeof colour.text, "#%02x%02x%02x", channel(hue, lightness, 0),
                   channel(hue, lightness, 8), channel(hue, lightness, 4));
    return colour;
}
