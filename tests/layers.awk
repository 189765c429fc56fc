# Checks the includes of src/. Usage: awk -f tests/layers.awk src/meson.build FILE...
BEGIN {
    without_io = "^(protocol|placement|config|server|route|plan|report)$"
    io_header = "^(event|ares|resolv|netdb|ifaddrs|liburing|poll|(arpa|net|netinet)/|sys/(socket|un|epoll|poll|select))"
    without_cycles = "^(backend|copies|zones|hot|client|worker|refill)$"
    journal_writers = "^src/(copies/invalidation\\.c|server/journal(_write)?\\.[ch])$"
}

function refuse(problem, place) {
    print (place ? place : FILENAME ":" FNR) ": " problem
    failed = 1
}

# A module is x.c and x.h together.
function module_of(file) {
    gsub(/^src\/|\.[ch]$/, "", file)
    return file
}

# Follows includes depth first. `trail` has the modules that led here, each followed by " -> ".
function follow(module, trail,    used, count, i, start) {
    if (followed[module]++)
        return
    trail = trail module " -> "
    count = split(uses[module], used, " ")
    for (i = 1; i <= count; i++) {
        if ((start = index(" " trail, " " used[i] " ")))
            refuse("a cycle of includes: " substr(trail, start) used[i], included_at[module, used[i]])
        else
            follow(used[i], trail)
    }
}

FILENAME == "src/meson.build" {
    if (/^subdir/ && split($0, words, "'"))
        rank[words[2]] = FNR
    next
}

/^# *include/ {
    split(FILENAME, path, "/")
    split($0, words, /["<>]/)
    split(words[2], header, "/")
    if (header[1] ~ /^\./)
        refuse("name " words[2] " by its path from src/")
    else if (/"/ && (3 in path) && (header[1] in rank) && rank[header[1]] > rank[path[2]])
        refuse(path[2] " comes before " header[1] " in src/meson.build, so it cannot use it")
    else if (/</ && path[2] ~ without_io && words[2] ~ io_header)
        refuse(path[2] " does no network I/O, so it cannot include <" words[2] ">")
    else if (words[2] ~ /(^|\/)journal_write\.h$/ && FILENAME !~ journal_writers)
        refuse("only copies/invalidation.c writes to journals, so this cannot include " words[2])

    from = module_of(FILENAME)
    to = module_of(words[2])
    if (path[2] ~ without_cycles && header[1] == path[2] && from != to && !((from, to) in included_at)) {
        included_at[from, to] = FILENAME ":" FNR
        uses[from] = uses[from] " " to
        modules[++module_count] = from
    }
}

END {
    for (m = 1; m <= module_count; m++)
        follow(modules[m], "")
    exit failed
}
