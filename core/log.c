#include "core/log.h"

#include <stdarg.h>
#include <stdio.h>

static bool is_muted;

bool log_set_muted(bool muted) {
    bool previous = is_muted;
    is_muted = muted;
    return previous;
}

/* One write for the line, so that the launcher does not split it. */
static void write_line(const char *prefix, const char *format, va_list arguments) {
    if (!is_muted) {
        char line[2 * STATUS_MESSAGE_SIZE];
        (void)vsnprintf(line, sizeof line, format, arguments);
        (void)fprintf(stderr, "%s%s\n", prefix, line);
    }
}

void log_line(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line("", format, arguments);
    va_end(arguments);
}

void log_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line("note: ", format, arguments);
    va_end(arguments);
}
