#include "core/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[STATUS_MESSAGE_SIZE];

void status_set_message(const char *format, ...) {
    char formatted[STATUS_MESSAGE_SIZE]; /* the arguments may include the old message */
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(formatted, sizeof formatted, format, arguments);
    va_end(arguments);
    memcpy(message, formatted, strlen(formatted) + 1);
}

Status status_add_context(Status status, const char *format, ...) {
    if (status == STATUS_OK) {
        return status;
    }
    char context[STATUS_MESSAGE_SIZE / 2];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    status_set_message("%s: %s", context, message);
    return status;
}

const char *status_message(void) {
    return message;
}
