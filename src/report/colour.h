/* A server's colour in pictures and on the status page. It depends only on the server's name, or
 * else its address, so no change to its pool alters it. Any thread. */
#pragma once

struct config_server;

struct colour {
    char text[sizeof "#rrggbb"];
};

struct colour colour_of(const struct config_server *server);
