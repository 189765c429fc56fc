#include "refill/fill_mark.h"

static const struct slice names[FILL_STATE_COUNT] = {
    [FILL_NONE] = SLICE_INIT("none"),       [FILL_FILLING] = SLICE_INIT("filling"),
    [FILL_TOPPING] = SLICE_INIT("topping"), [FILL_DUE] = SLICE_INIT("due"),
    [FILL_GAP] = SLICE_INIT("gap"),         [FILL_COMPLETE] = SLICE_INIT("complete"),
};

struct fill_mark fill_mark_parse(struct slice value)
{
    struct fill_mark mark = {.state = FILL_COMPLETE};
    struct slice name = slice_next_word(&value);
    while (mark.state > FILL_NONE && !slice_equal(name, names[mark.state]))
        mark.state--;
    if (!slice_to_number(slice_next_word(&value), INT64_MAX, &mark.number) ||
        !slice_to_number(slice_next_word(&value), FILL_PROGRESS_MAX, &mark.progress) ||
        !slice_to_number(slice_next_word(&value), UINT32_MAX, &mark.placement) ||
        !slice_to_number(slice_next_word(&value), INT64_MAX, &mark.flush_due))
        return (struct fill_mark){0};
    return mark;
}

struct slice fill_mark_format(char text[FILL_MARK_SIZE_MAX], struct fill_mark mark)
{
    char *end = put_slice(put_slice(text, names[mark.state]), SLICE(" "));
    end = put_slice(put_number(end, mark.number), SLICE(" "));
    end = put_slice(put_number(end, mark.progress), SLICE(" "));
    end = put_slice(put_number(end, mark.placement), SLICE(" "));
    return slice_between(text, put_number(end, mark.flush_due));
}
