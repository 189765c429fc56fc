/* A panel for each pool or flow: a dial on the left, its figures on the right, and a bar for each
 * server, beside the dial if they are few and under it in columns otherwise. */
#include "report/picture.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "plan/zone_changes.h"
#include "report/colour.h"
#include "report/svg.h"
#include "report/text.h"
#include "report/wording.h"

#define WIDTH 960
#define MARGIN 24
#define DIAL_HEIGHT 360
#define DIAL_RADIUS 130
#define SIDE_X 350
#define SIDE_WIDTH (WIDTH - SIDE_X - MARGIN)
#define SIDE_ROWS_MAX 8
#define SIDE_ROW_HEIGHT 24
#define COLUMNS 3
#define COLUMN_GAP 18
#define COLUMN_ROW_HEIGHT 17
#define BAR_HEIGHT 11
#define ZONE_HEIGHT 52

#define NOBODY (-1)

#define MOVED_COLOUR SVG_INK
#define LOST_COLOUR "#c8ced4"

static const struct svg_font heading_font = {16, "font-weight='bold'"};
static const struct svg_font body_font = {13, ""};
static const struct svg_font note_font = {12, "fill='" SVG_FAINT_INK "'"};
static const struct svg_font figure_font = {26, "font-weight='bold' text-anchor='middle'"};
static const struct svg_font caption_font = {11, "fill='" SVG_FAINT_INK "' text-anchor='middle'"};

struct panel {
    FILE *out;
    double top;
    size_t server_count;
    char **labels; /* these two are by server */
    struct colour *colours;
    double full_bar; /* the share that fills a bar */
};

/* For each of the panel's servers in turn. */
static void add_server(struct panel *panel, size_t index, const struct config_server *server)
{
    panel->colours = must_grow(panel->colours, index, sizeof *panel->colours);
    panel->colours[index] = colour_of(server);
    char *label = server->name ? must_format("%s (%s)", server->name, server->address.text)
                               : must_format("%s", server->address.text);
    panel->labels = must_grow(panel->labels, index, sizeof *panel->labels);
    panel->labels[index] = text_printable(label);
    free(label);
}

static void free_servers(struct panel *panel)
{
    for (size_t i = 0; i < panel->server_count; i++)
        free(panel->labels[i]);
    free(panel->labels);
    free(panel->colours);
}

static size_t rows_under_dial(size_t server_count)
{
    return server_count <= SIDE_ROWS_MAX ? 0 : (server_count + COLUMNS - 1) / COLUMNS;
}

static unsigned panel_height(size_t server_count)
{
    size_t rows = rows_under_dial(server_count);
    return DIAL_HEIGHT + (unsigned)(rows > 0 ? rows * COLUMN_ROW_HEIGHT + MARGIN : 0);
}

static struct svg_point centre_of(const struct panel *panel)
{
    return (struct svg_point){MARGIN + DIAL_RADIUS + 20, panel->top + DIAL_RADIUS + 58};
}

static void draw_rule(const struct panel *panel)
{
    if (panel->top > 0)
        svg_box(panel->out, (struct svg_point){MARGIN, panel->top}, WIDTH - 2 * MARGIN, 1,
                LOST_COLOUR);
}

/* The functions that follow take their texts. */

static void draw_text(const struct panel *panel, struct svg_point at, const struct svg_font *font,
                      double room, char *text)
{
    svg_text(panel->out, at, font, room, text);
    free(text);
}

static void draw_heading(const struct panel *panel, char *text)
{
    draw_rule(panel);
    draw_text(panel, (struct svg_point){MARGIN, panel->top + 32}, &heading_font, WIDTH - 6 * MARGIN,
              text);
}

static void draw_line(const struct panel *panel, int line, const struct svg_font *font, char *text)
{
    draw_text(panel, (struct svg_point){SIDE_X, panel->top + 66 + 19 * line}, font, SIDE_WIDTH,
              text);
}

static void draw_figure(const struct panel *panel, char *figure, const char *meaning,
                        const char *caption)
{
    struct svg_point centre = centre_of(panel);
    draw_text(panel, (struct svg_point){centre.x, centre.y + 4}, &figure_font, WIDTH, figure);
    svg_text(panel->out, (struct svg_point){centre.x, centre.y + 22}, &caption_font, WIDTH,
             meaning);
    svg_text(panel->out, (struct svg_point){centre.x, centre.y + DIAL_RADIUS + 26}, &caption_font,
             WIDTH, caption);
}

struct bar {
    struct svg_point at;
    double scale; /* pixels for a share of 1 */
};

/* Draws a server's colour, name and figures, and leaves room for its bar. */
static struct bar draw_row(const struct panel *panel, size_t index, char *figures)
{
    size_t rows = rows_under_dial(panel->server_count);
    struct svg_point at = {SIDE_X, panel->top + 162 + (double)index * SIDE_ROW_HEIGHT};
    double width = SIDE_WIDTH;
    if (rows > 0) {
        size_t column = index / rows;
        width = (WIDTH - 2.0 * MARGIN + COLUMN_GAP) / COLUMNS - COLUMN_GAP;
        at.x = MARGIN + (double)column * (width + COLUMN_GAP);
        at.y = panel->top + DIAL_HEIGHT + 8 + (double)(index % rows) * COLUMN_ROW_HEIGHT;
    }
    unsigned size = rows > 0 ? 10 : 13;
    double label_room = rows > 0 ? 128 : 200;
    double figures_room = 8.8 * size;
    double baseline = at.y + 0.5 * BAR_HEIGHT + 0.35 * size;
    svg_box(panel->out, at, BAR_HEIGHT, BAR_HEIGHT, panel->colours[index].text);
    svg_label(panel->out, (struct svg_point){at.x + 16, baseline}, &(struct svg_font){size, ""},
              label_room - size, panel->labels, panel->server_count, index);
    draw_text(panel, (struct svg_point){at.x + width, baseline},
              &(struct svg_font){size, "text-anchor='end'"}, WIDTH, figures);
    return (struct bar){{at.x + 20 + label_room, at.y},
                        (width - 24 - label_room - figures_room) / panel->full_bar};
}

static void draw_bar(const struct panel *panel, struct bar bar, double from, double to,
                     const char *colour)
{
    svg_box(panel->out, (struct svg_point){bar.at.x + from * bar.scale, bar.at.y},
            (to - from) * bar.scale, BAR_HEIGHT, colour);
}

/* A NULL colour stands for each owner's own. */
static void draw_band(const struct panel *panel, double radius, double width,
                      const int owners[SURVEY_STEPS], const char *colour)
{
    for (int start = 0, end = 1; end <= SURVEY_STEPS; end++) {
        if (end < SURVEY_STEPS && owners[end] == owners[start])
            continue;
        if (owners[start] != NOBODY)
            svg_arc(panel->out, centre_of(panel), radius, width, (double)start / SURVEY_STEPS,
                    (double)end / SURVEY_STEPS,
                    colour ? colour : panel->colours[owners[start]].text);
        start = end;
    }
}

static void draw_shares_dial(const struct panel *panel, const struct shares *shares)
{
    bool exact = shares->method == METHOD_EXACT;
    struct survey sample;
    survey_init(&sample, "", "");
    int owners[SURVEY_STEPS];
    for (unsigned step = 0; step < SURVEY_STEPS; step++)
        owners[step] = (int)survey_owner_at(shares->placement, exact ? NULL : &sample, step);
    draw_band(panel, DIAL_RADIUS - 12, 24, owners, NULL);

    double turn = 0;
    for (size_t i = 0; i < panel->server_count; i++) {
        double end = turn + shares->servers[i].actual;
        svg_arc(panel->out, centre_of(panel), DIAL_RADIUS - 46, 28, turn, end,
                panel->colours[i].text);
        turn = end;
    }
    draw_figure(panel, must_format("%.2f", shares->skew), "skew",
                exact ? "outside: the ring; inside: the shares"
                      : "outside: sample keys; inside: the shares");
}

static void draw_shares(struct panel *panel, const struct shares *shares)
{
    for (size_t i = 0; i < panel->server_count; i++)
        add_server(panel, i, &shares->pool->servers[i]);
    draw_heading(panel, must_format("pool %s", shares->pool->title));
    draw_shares_dial(panel, shares);
    draw_line(panel, 0, &body_font, wording_of_pool(shares->pool));
    draw_line(panel, 1, &body_font, wording_of_skew(shares));
    draw_line(panel, 2, &note_font, wording_of_shares_method(shares));
    draw_line(panel, 4, &note_font,
              must_format("bars: each server's share, with a tick at its fair share"));

    for (size_t i = 0; i < panel->server_count; i++)
        panel->full_bar =
            fmax(panel->full_bar, fmax(shares->servers[i].actual, shares->servers[i].fair));
    for (size_t i = 0; i < panel->server_count; i++) {
        struct share share = shares->servers[i];
        struct bar bar = draw_row(
            panel, i, must_format("%.2f%% (%.2f×)", 100 * share.actual, share.actual / share.fair));
        draw_bar(panel, bar, 0, share.actual, panel->colours[i].text);
        svg_box(panel->out, (struct svg_point){bar.at.x + share.fair * bar.scale - 1, bar.at.y - 2},
                2, BAR_HEIGHT + 4, SVG_INK);
    }
    free_servers(panel);
}

void picture_write_shares(FILE *out, const struct shares *pools, size_t count)
{
    unsigned height = 0;
    for (size_t i = 0; i < count; i++)
        height += panel_height(pools[i].pool->server_count);
    svg_begin(out, WIDTH, height, "Each server's share of the keys");
    double top = 0;
    for (size_t i = 0; i < count; i++) {
        struct panel panel = {.out = out, .top = top, .server_count = pools[i].pool->server_count};
        draw_shares(&panel, &pools[i]);
        top += panel_height(panel.server_count);
    }
    svg_end(out);
}

static void draw_movement_dial(const struct panel *panel, const struct movement *movement)
{
    const struct movement_side *was = &movement->before;
    const struct movement_side *is = &movement->after;
    struct survey sample = movement->sample;
    if (movement->method != METHOD_SAMPLED)
        survey_init(&sample, "", "");
    struct survey *keys = placement_hash_alike(was->placement, is->placement) ? NULL : &sample;
    int before[SURVEY_STEPS];
    int after[SURVEY_STEPS];
    int moved[SURVEY_STEPS];
    for (unsigned step = 0; step < SURVEY_STEPS; step++) {
        before[step] = (int)was->servers[survey_owner_at(was->placement, keys, step)];
        after[step] = (int)is->servers[survey_owner_at(is->placement, keys, step)];
        moved[step] = before[step] == after[step] ? NOBODY : 0;
    }
    draw_band(panel, DIAL_RADIUS + 2, 8, moved, MOVED_COLOUR);
    draw_band(panel, DIAL_RADIUS - 18, 26, after, NULL);
    draw_band(panel, DIAL_RADIUS - 48, 26, before, NULL);
    draw_figure(panel, must_format("%.1f%%", 100 * movement->moved), "of keys move",
                keys ? "sample keys before (inside) and after; black moves"
                     : "the ring before (inside) and after; black moves");
}

static void draw_flow(struct panel *panel, const struct plan *plan, const struct flow *flow)
{
    const struct movement *movement = &flow->movement;
    for (size_t i = 0; i < panel->server_count; i++)
        add_server(panel, i, movement->servers[i].server);
    draw_heading(panel, wording_of_flow(plan, flow));
    draw_movement_dial(panel, movement);
    draw_line(panel, 0, &body_font, wording_of_change(movement));
    draw_line(panel, 1, &body_font,
              must_format("%.2f%% move; least for fair shares %.2f%%; with hash %% n %.2f%%",
                          100 * movement->moved, 100 * movement->least, 100 * movement->modulo));
    draw_line(panel, 2, &note_font, wording_of_movement_method(movement));
    draw_line(panel, 4, &note_font,
              must_format("bars: what each server keeps (colour), gains (black) and loses (grey)"));

    const struct movement_server *servers = movement->servers;
    for (size_t i = 0; i < panel->server_count; i++)
        panel->full_bar =
            fmax(panel->full_bar, servers[i].before + servers[i].after - servers[i].kept);
    for (size_t i = 0; i < panel->server_count; i++) {
        const struct movement_server *server = &servers[i];
        struct bar bar = draw_row(
            panel, i, must_format("%.2f → %.2f%%", 100 * server->before, 100 * server->after));
        draw_bar(panel, bar, 0, server->kept, panel->colours[i].text);
        draw_bar(panel, bar, server->kept, server->after, MOVED_COLOUR);
        draw_bar(panel, bar, server->after, server->after + server->before - server->kept,
                 LOST_COLOUR);
    }
    free_servers(panel);
}

/* A flow that none of the user's keys take has no panel. */
static unsigned flow_height(const struct flow *flow)
{
    return flow->movement.total > 0 ? panel_height(flow->movement.server_count) : 0;
}

/* A zone that comes or goes has only a line. */
static unsigned zone_changes_height(const struct plan *plan, const struct flow *flow)
{
    struct zone_changes changes;
    if (!zone_changes_find(&changes, plan, flow))
        return 0;
    return (unsigned)(changes.added_count + changes.removed_count) * ZONE_HEIGHT;
}

/* Takes `text`, and moves the panel down. */
static void draw_zone_change(struct panel *panel, char *text)
{
    draw_rule(panel);
    draw_text(panel, (struct svg_point){MARGIN, panel->top + 30}, &body_font, WIDTH - 2 * MARGIN,
              text);
    panel->top += ZONE_HEIGHT;
}

static void draw_zone_changes(struct panel panel, const struct plan *plan, const struct flow *flow)
{
    struct zone_changes changes;
    if (!zone_changes_find(&changes, plan, flow))
        return;
    for (size_t i = 0; i < changes.added_count; i++)
        draw_zone_change(&panel, wording_of_added_zone(changes.added[i]));
    for (size_t i = 0; i < changes.removed_count; i++)
        draw_zone_change(&panel, wording_of_removed_zone(changes.removed[i]));
}

void picture_write_plan(FILE *out, const struct plan *plan)
{
    unsigned height = 0;
    for (size_t i = 0; i < plan->flow_count; i++)
        height += flow_height(&plan->flows[i]) + zone_changes_height(plan, &plan->flows[i]);
    svg_begin(out, WIDTH, height > 0 ? height : 2 * MARGIN, "The keys that a change moves");
    if (height == 0)
        svg_text(out, (struct svg_point){MARGIN, 29}, &body_font, WIDTH,
                 "no earlier keys reach any pool");
    double top = 0;
    for (const struct flow *flow = plan->flows; flow < plan->flows + plan->flow_count; flow++) {
        struct panel panel = {.out = out, .top = top, .server_count = flow->movement.server_count};
        if (flow_height(flow) > 0)
            draw_flow(&panel, plan, flow);
        top += flow_height(flow);
        draw_zone_changes((struct panel){.out = out, .top = top}, plan, flow);
        top += zone_changes_height(plan, flow);
    }
    svg_end(out);
}
