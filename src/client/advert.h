/* The reply to ElastiCache's `config get cluster`: a cluster of one node, which is this proxy. Any
 * thread. */
#pragma once

struct config;

#define ADVERT_SIZE_MAX 640

/* Names the `advertise` of the listener that the client's `socket` came from, or else the address
 * that the client connected to. */
void advert_write(char text[ADVERT_SIZE_MAX], const struct config *config, int socket);
