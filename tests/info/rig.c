#include "info/rig.h"

void expect_printed(void (*print)(FILE *, const json_t *), const json_t *answer, const char *wanted)
{
    char *text;
    size_t len;
    FILE *stream = open_memstream(&text, &len);
    print(stream, answer);
    fclose(stream);
    char *to = text;
    for (const char *from = text; *from; from++)
        if (from[0] != ' ' || from[1] != ' ')
            *to++ = *from;
    *to = '\0';
    bool absent = *wanted == '!';
    cr_expect_eq(!strstr(text, wanted + absent), absent, "wanted '%s' in:\n%s", wanted, text);
    free(text);
}
