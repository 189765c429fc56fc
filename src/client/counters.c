#include "client/counters.h"

const char *const refusal_names[REFUSAL_COUNT] = {
    [REFUSAL_MALFORMED] = "malformed",
    [REFUSAL_VALUE_TOO_LARGE] = "value_too_large",
    [REFUSAL_LINE_TOO_LONG] = "line_too_long",
    [REFUSAL_WRONG_PROTOCOL] = "wrong_protocol",
    [REFUSAL_MEMORY] = "memory",
    [REFUSAL_TLS] = "tls",
    [REFUSAL_LOGIN_FAILED] = "login_failed",
    [REFUSAL_NO_LOGIN] = "no_login",
    [REFUSAL_DENIED] = "denied",
};
