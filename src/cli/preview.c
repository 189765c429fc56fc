#include "cli/preview.h"

#include <errno.h>
#include <sys/stat.h>

#include "cli/discover.h"

struct ring_set *preview_load(const struct config_source *source)
{
    struct ring_set *ring_set = command_build_ring_set(command_load_config(source));
    if (!ring_set || discover_servers(&ring_set, CONFIG_NO_POOL))
        return ring_set;
    ring_set_release(ring_set);
    return NULL;
}

static void complain_of_picture(const char *path)
{
    command_complain("cannot write the picture to %s: %s", path, strerror(errno));
}

static bool is_same_file(const char *path, const char *other)
{
    struct stat a;
    struct stat b;
    return other && stat(path, &a) == 0 && stat(other, &b) == 0 && S_ISREG(a.st_mode) &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static bool is_input(const char *path, const struct arguments *arguments)
{
    for (size_t i = 0; i < arguments->operand_count; i++) {
        if (is_same_file(path, arguments->operands[i]))
            return true;
    }
    return is_same_file(path, arguments->source.path) ||
           is_same_file(path, arguments->options[OPTION_KEYS]);
}

FILE *preview_open_picture(const struct arguments *arguments)
{
    const char *path = arguments->options[OPTION_SVG];
    /* `plan --svg old.yaml new.yaml` is an easy slip. */
    const char *ending = strrchr(path, '.');
    if (ending && (strcasecmp(ending, ".yaml") == 0 || strcasecmp(ending, ".yml") == 0)) {
        command_complain("%s is a name for a configuration; --svg takes the file to write, as in "
                         "--svg ring.svg",
                         path);
        return NULL;
    }
    if (is_input(path, arguments)) {
        command_complain("the picture would replace %s, which this command reads; give --svg "
                         "another file",
                         path);
        return NULL;
    }
    FILE *picture = fopen(path, "w");
    if (!picture)
        complain_of_picture(path);
    return picture;
}

bool preview_close_picture(FILE *picture, const char *path)
{
    bool written = !ferror(picture);
    written = fclose(picture) == 0 && written;
    if (!written)
        complain_of_picture(path);
    return written;
}

void preview_check_balance(const struct shares *shares)
{
    const struct share *share = &shares->servers[shares->fullest];
    if (shares_are_lopsided(shares))
        command_complain("warning: pool %s sends %.1f%% of its keys to one server, %s, whose fair "
                         "share is %.1f%%; choose another hash or scheme",
                         shares->pool->title, 100 * share->actual,
                         shares->pool->servers[shares->fullest].address.text, 100 * share->fair);
}
