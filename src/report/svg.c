#include "report/svg.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "report/text.h"

/* Of the font's size, for the widest of the usual sans-serif fonts. */
#define COLUMN_WIDTH 0.58

static void write_escaped(FILE *out, const char *text)
{
    for (; *text; text++) {
        if (strchr("<>&\"'", *text))
            fprintf(out, "&#%d;", *text);
        else
            fputc(*text, out);
    }
}

static void write_title(FILE *out, const char *text)
{
    fputs("<title>", out);
    write_escaped(out, text);
    fputs("</title>", out);
}

void svg_begin(FILE *out, unsigned width, unsigned height, const char *title)
{
    fprintf(out,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%u' height='%u' viewBox='0 0 %u %u' "
            "role='img' font-family='Helvetica, Arial, sans-serif' fill='" SVG_INK "'>",
            width, height, width, height);
    write_title(out, title);
    fprintf(out,
            "\n<rect x='.5' y='.5' width='%u' height='%u' rx='8' fill='#fff' stroke='#d1d9e0'/>\n",
            width - 1, height - 1);
}

void svg_end(FILE *out)
{
    fputs("</svg>\n", out);
}

static size_t columns_in(double room, const struct svg_font *font)
{
    return (size_t)(room / (COLUMN_WIDTH * font->size));
}

/* Takes `shown`. */
static void write_text(FILE *out, struct svg_point at, const struct svg_font *font,
                       const char *whole, char *shown)
{
    fprintf(out, "<text x='%.1f' y='%.1f' font-size='%u' %s>", at.x, at.y, font->size,
            font->attributes);
    if (strcmp(whole, shown) != 0)
        write_title(out, whole);
    write_escaped(out, shown);
    fputs("</text>\n", out);
    free(shown);
}

void svg_text(FILE *out, struct svg_point at, const struct svg_font *font, double room,
              const char *bytes)
{
    char *whole = text_printable(bytes);
    write_text(out, at, font, whole, text_shortened(bytes, columns_in(room, font)));
    free(whole);
}

void svg_label(FILE *out, struct svg_point at, const struct svg_font *font, double room,
               char *const *texts, size_t count, size_t index)
{
    write_text(out, at, font, texts[index],
               text_distinct(texts, count, index, columns_in(room, font)));
}

void svg_box(FILE *out, struct svg_point at, double width, double height, const char *colour)
{
    if (width > 0)
        fprintf(out, "<rect x='%.1f' y='%.1f' width='%.1f' height='%.1f' fill='%s'/>\n", at.x, at.y,
                width, height, colour);
}

void svg_arc(FILE *out, struct svg_point centre, double radius, double width, double from,
             double to, const char *colour)
{
    if (to <= from)
        return;
    fprintf(out, "<path fill='none' stroke='%s' stroke-width='%.0f' d='", colour, width);
    /* One arc command cannot draw a whole circle. */
    int steps = to - from > 0.25 ? 4 : 1;
    for (int step = 0; step <= steps; step++) {
        double angle = 2 * M_PI * (from + (to - from) * step / steps);
        if (step == 0)
            fputc('M', out);
        else
            fprintf(out, "A%.0f %.0f 0 0 1 ", radius, radius);
        fprintf(out, "%.2f %.2f", centre.x + radius * sin(angle), centre.y - radius * cos(angle));
    }
    fputs("'/>\n", out);
}
