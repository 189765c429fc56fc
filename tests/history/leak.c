/* Preloaded into mcring, it loses what LEAK names with each connection that is accepted, so that
 * the soak has something to find. */
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOST_SIZE (512 * 1024)

int accept4(int listener, void *address, void *size, int flags);

int accept4(int listener, void *address, void *size, int flags)
{
    static void *volatile lost;
    int socket = (int)syscall(SYS_accept4, listener, address, size, flags);
    const char *leak = getenv("LEAK");
    if (socket < 0 || !leak)
        return socket;
    if (strcmp(leak, "descriptors") == 0)
        (void)!dup(listener);
    else if ((lost = malloc(LOST_SIZE)) != NULL)
        memset(lost, 1, LOST_SIZE);
    return socket;
}
