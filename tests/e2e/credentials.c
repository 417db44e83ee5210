#include "control/pki.h"
#include "e2e/rig.h"

#include <stdlib.h>
#include <sys/mman.h>

#define BILLING "spiffe://example.test/billing"

static void start(void)
{
    rig_init();
    unsetenv("E2E_KEY_FILE");
}

static void finish(void)
{
    rig_fini();
    pki_remove();
}

TestSuite(credentials, .init = start, .fini = finish, .timeout = 240);

struct settings_text {
    char text[400];
};

static struct settings_text keyed(const char *more)
{
    struct settings_text settings;
    snprintf(settings.text, sizeof(settings.text), "key_file=%s %s",
             pki_write("key", "the secret that both ends hold").text, more);
    return settings;
}

static struct settings_text certified(const char *name, const char *names)
{
    struct settings_text settings;
    pki_issue(name, "ca", names, 1);
    snprintf(settings.text, sizeof(settings.text),
             "cert_file=%s.crt cert_key_file=%s.key ca_file=%s", pki_path(name).text,
             pki_path(name).text, pki_path("ca.crt").text);
    return settings;
}

Test(credentials, a_key_seals_calls_of_every_size)
{
    start_pair(keyed("").text, keyed("").text);
    cr_assert(describe(rig.session).sealed && describe(rig.accepted.last).sealed);
    cr_assert_str_eq(verve_session_identity(rig.session), "");
    size_t mtu = describe(rig.session).mtu;
    for (size_t len = mtu - 100; len < mtu; len += 4)
        check_echo_of(rig.session, len);
    static const size_t sizes[] = {0, 1, 16 * KIB + 1, 64 * KIB - 64, 64 * KIB - 63, 300 * KIB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        check_echo_of(rig.session, sizes[i]);
    cr_assert_eq(counter(rig.server, VERVE_DROPS_FORGED) + counter(rig.client, VERVE_DROPS_FORGED),
                 0);
}

static void expect_refusal(const char *words)
{
    struct tracked call;
    start_call(rig.session, &call, ECHO);
    await_status(&call, -EACCES);
    assert_mentions(call.reason, words);
}

Test(credentials, encrypt__takes_both_ends_to_turn_off)
{
    start_server(keyed("").text);
    start_client(keyed("encrypt=no").text);
    expect_refusal("the client has encrypt = no");
    close_endpoint(rig.client);
    close_endpoint(rig.server);

    start_pair(keyed("encrypt=no").text, keyed("encrypt=no").text);
    cr_assert(!describe(rig.session).sealed);
    check_echo(rig.session);
    close_endpoint(rig.client);
    start_client(keyed("").text);
    expect_refusal("the server has encrypt = no");
}

Test(credentials, settings_that_would_protect_nothing_are_errors)
{
    verve_endpoint *endpoint;
    verve_session *session;
    cr_assert_eq(try_open(&endpoint, "encrypt=yes"), -EINVAL);
    assert_mentions(verve_errmsg(), "needs a key_file");
    endpoint = open_endpoint(keyed("peer_identity=a.test").text);
    cr_assert_eq(verve_connect(endpoint, "127.0.0.1:1", NULL, &session), -EINVAL);
    assert_mentions(verve_errmsg(), "peer_identity needs");
}

Test(credentials, verve_register__memory_that_the_cpu_cannot_read)
{
    void *memory = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    verve_endpoint *endpoint = open_endpoint(keyed("").text);
    cr_assert_eq(verve_register(endpoint, memory, 4096), -EFAULT);
    assert_mentions(verve_errmsg(), "verve_register_device");
    cr_assert_eq(mprotect(memory, 4096, PROT_READ | PROT_WRITE), 0);
    assert_ok(verve_register(endpoint, memory, 4096));
    assert_ok(verve_unregister(endpoint, memory));
}

static void reply_with_identity(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)data, (void)len, (void)arg;
    const char *identity = verve_session_identity(verve_request_session(request));
    verve_reply(request, identity, strlen(identity) + 1);
}

Test(credentials, a_slow_handler_reads_its_callers_identity)
{
    pki_issue("ca", NULL, "", 1);
    start_server(certified("server", "DNS:store.test").text);
    assert_ok(verve_handle(rig.server, OWN, reply_with_identity, NULL, VERVE_HANDLER_SLOW));
    start_client(certified("client", "URI:" BILLING).text);
    expect_refusal("is for 'store.test'");

    struct tracked call;
    verve_session *session = dial(rig.client, rig.address, "peer_identity=store.test");
    start_call(session, &call, OWN);
    await_status(&call, 0);
    cr_assert_str_eq(call.reply, BILLING);
    cr_assert_str_eq(verve_session_identity(session), "store.test");
    cr_assert(describe(session).sealed);
}
