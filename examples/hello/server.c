/* hello-server [ADDRESS] */
#include <stdio.h>
#include <verve.h>

static void greet(verve_request *request, const void *name, size_t len, void *arg)
{
    char text[80];
    int used = snprintf(text, sizeof(text), "%s, %.*s!", (char *)arg, len < 60 ? (int)len : 60,
                        (const char *)name);
    verve_reply(request, text, (size_t)used);
}

int main(int argc, char **argv)
{
    verve_endpoint *endpoint;
    if (verve_open(&endpoint, NULL) || verve_handle(endpoint, 1, greet, "Hello", 0) ||
        verve_listen(endpoint, argc > 1 ? argv[1] : "localhost:7700")) {
        fprintf(stderr, "%s\n", verve_errmsg());
        return 1;
    }
    for (;;)
        verve_wait(endpoint, VERVE_FOREVER);
}
