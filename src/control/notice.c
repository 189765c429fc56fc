#include "control/notice.h"

#include <inttypes.h>
#include <systemd/sd-daemon.h>
#include <unistr.h>

#include "base/clock.h"

/* systemd drops a notice of over 4,096 bytes, and with it the readiness. */
#define STATUS_SIZE 256

void notice_ready(const char *status)
{
    /* A line break would start another field, and a status that is not UTF-8 is ignored. */
    int size = 0;
    for (int next; (next = u8_strmblen((const uint8_t *)status + size)) > 0; size += next) {
        if ((unsigned char)status[size] < ' ' || size + next > STATUS_SIZE)
            break;
    }
    sd_notifyf(0, "READY=1\nSTATUS=%.*s", size, status);
}

void notice_reloading(void)
{
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, clock_now() - CLOCK_ORIGIN);
}

void notice_stopping(void)
{
    sd_notify(0, "STOPPING=1\nSTATUS=answering the requests in flight");
}
