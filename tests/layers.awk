# Checks the includes of src/. Usage: awk -f tests/layers.awk src/meson.build FILE...
BEGIN {
    without_io = "^(protocol|placement|config|route|report)$"
    io_header = "^(event|ares|resolv|netdb|ifaddrs|liburing|poll|(arpa|net|netinet)/|sys/(socket|un|epoll|poll|select))"
}

function refuse(problem) {
    print FILENAME ":" FNR ": " problem
    failed = 1
}

FILENAME == "src/meson.build" {
    if (/^subdir/ && split($0, words, "'"))
        rank[words[2]] = FNR
    next
}

/^# *include/ && split(FILENAME, path, "/") > 2 {
    split($0, words, /["<>]/)
    split(words[2], header, "/")
    if (header[1] ~ /^\./)
        refuse("name " words[2] " by its path from src/")
    else if (/"/ && (header[1] in rank) && rank[header[1]] > rank[path[2]])
        refuse(path[2] " comes before " header[1] " in src/meson.build, so it cannot use it")
    else if (/</ && path[2] ~ without_io && words[2] ~ io_header)
        refuse(path[2] " does no network I/O, so it cannot include <" words[2] ">")
}

END {
    exit failed
}
