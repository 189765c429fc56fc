/* The shapes that pictures are made of. They use no style sheet, script or id, so a page may hold
 * any number inline. Users' bytes stay text. Any thread. */
#pragma once

#include <stdio.h>

#define SVG_INK "#1f2328"
#define SVG_FAINT_INK "#59636e"

struct svg_point {
    double x;
    double y;
};

struct svg_font {
    unsigned size;
    const char *attributes;
};

/* The picture lies on a white card of its own, so that it reads the same on any page. */
void svg_begin(FILE *out, unsigned width, unsigned height, const char *title);
void svg_end(FILE *out);

/* Shortened to about `room` pixels, with the whole as a tooltip. */
void svg_text(FILE *out, struct svg_point at, const struct svg_font *font, double room,
              const char *bytes);
/* The same for one of several printable texts, which stays unlike the others. */
void svg_label(FILE *out, struct svg_point at, const struct svg_font *font, double room,
               char *const *texts, size_t count, size_t index);
void svg_box(FILE *out, struct svg_point at, double width, double height, const char *colour);
/* Part of a circle, in turns clockwise from the top. */
void svg_arc(FILE *out, struct svg_point centre, double radius, double width, double from,
             double to, const char *colour);
