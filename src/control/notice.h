/* Tells a service manager such as systemd how the proxy stands, if NOTIFY_SOCKET names one. The
 * control thread only. */
#pragma once

/* Ends the start or a reload, even one that failed. `systemctl status` shows `status`. */
void notice_ready(const char *status);
void notice_reloading(void);
void notice_stopping(void);
