/* hello-client [ADDRESS] */
#include <stdio.h>
#include <verve.h>

int main(int argc, char **argv)
{
    verve_endpoint *endpoint;
    verve_session *session;
    struct verve_call call = {.method = 1, .request = "world", .request_len = 5};

    int failed = verve_open(&endpoint, NULL) ||
                 verve_connect(endpoint, argc > 1 ? argv[1] : "localhost:7700", NULL, &session) ||
                 verve_invoke(session, &call);
    if (failed)
        fprintf(stderr, "%s\n", verve_errmsg());
    else
        printf("%.*s\n", (int)call.reply_len, (const char *)call.reply);
    verve_close(endpoint);
    return failed;
}
