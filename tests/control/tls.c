#include "control/identity.h"
#include "control/pki.h"
#include "control/rig.h"

#define BILLING "spiffe://example.test/ns/shop/sa/billing"
#define STORE   "spiffe://example.test/ns/shop/sa/store"

static void start(void)
{
    rig_start();
    pki_issue("ca", NULL, "", 1);
    pki_issue("server", "ca", "DNS:one.test,IP:127.0.0.1", 1);
    pki_issue("client", "ca", "DNS:client.test,URI:" BILLING, 1);
}

TestSuite(tls, .init = start, .fini = close_all_nodes, .timeout = 200);

static struct node *certified(const char *name)
{
    return with_certificate(node_new(), name, "ca");
}

static struct party *dial_as(const char *name, const struct node *server)
{
    return dial(node_open(certified(name)), server->address, "");
}

Test(tls, certificates__each_end_learns_the_others_identity)
{
    struct node *server = node_serve(certified("server"));
    struct party *party = establish(node_open(certified("client")), server);
    expect_echo(party);
    cr_assert_str_eq(channel_identity(party->channel), "one.test");
    cr_assert_str_eq(channel_identity(server->newest->channel), BILLING);
}

Test(tls, certificates__the_client_checks_the_servers_name)
{
    struct node *server = node_listen(certified("server"), "127.0.0.1:0");
    struct node *client = node_open(certified("client"));
    expect_echo(dial(client, address_via("one.test", server), ""));
    expect_end(dial(client, address_via("two.test", server), ""), -EACCES, true,
               "is for 'one.test', not 'two.test'");
    server = node_listen(certified("server"), "127.0.0.2:0");
    expect_end(dial(client, server->address, ""), -EACCES, true, "not '127.0.0.2'");

    pki_issue("one.test", "ca", "", 1); /* the name is only its subject */
    server = node_serve(certified("one.test"));
    expect_end(dial(client, address_via("one.test", server), ""), -EACCES, true, "not 'one.test'");
}

Test(tls, peer_identity__a_connection_to_another_is_not_shared)
{
    pki_issue("store", "ca", "URI:" STORE, 1);
    struct node *server = node_serve(certified("store"));
    struct node *client = node_open(certified("client"));
    SET_TEXT(client->settings.session.peer_identity, STORE);
    expect_echo(dial(client, server->address, ""));
    SET_TEXT(client->settings.session.peer_identity, STORE "s");
    expect_end(dial(client, server->address, ""), -EACCES, true, "set peer_identity");
}

Test(tls, certificates__of_another_authority_or_expired)
{
    pki_issue("other-ca", NULL, "", 1);
    pki_issue("stranger", "other-ca", "IP:127.0.0.1", 1);
    pki_issue("expired", "ca", "IP:127.0.0.1", -1);
    struct node *server = node_serve(certified("server"));
    expect_end(dial_as("stranger", server), -EACCES, true,
               "server does not accept the client's certificate: unknown CA");
    expect_end(dial_as("expired", server), -EACCES, true, "certificate expired");
    cr_assert_eq(server->accepted, 0);
    cr_assert_eq(control_refusals(server->control), 2);
    expect_end(dial_as("client", node_serve(certified("stranger"))), -EACCES, true,
               "client does not accept the server's certificate");
    expect_end(dial_as("client", node_serve(certified("expired"))), -EACCES, true, "has expired");
}

Test(tls, allow_identities__limits_who_connects)
{
    pki_issue("nameless", "ca", "", 1);
    pki_issue("spaced", "ca", "URI:" BILLING " x", 1);
    struct node *server = certified("server");
    SET_TEXT(server->settings.credential.allow_identities,
             "a.test, spiffe://example.test/ns/shop/*");
    node_serve(server);
    expect_echo(dial_as("client", server));
    expect_end(dial_as("server", server), -EACCES, true, "does not include 'one.test'");
    expect_end(dial_as("nameless", server), -EACCES, true, "does not include ''");
    expect_end(dial_as("spaced", server), -EACCES, true, "not plain text");
    cr_assert_eq(server->accepted, 1);
    cr_assert(!identity_is_allowed("a.test.evil", "a.test") && !identity_is_allowed("a.test", ","));
}

Test(tls, handshake__a_key_against_certificates)
{
    struct node *keyed = node_serve(with_key(node_new(), "0123456789abcdef"));
    expect_end(dial_as("client", keyed), -EACCES, true,
               "server has a key and the client offers none");
    expect_end(dial(keyed, node_serve(certified("server"))->address, ""), -EACCES, true,
               "client has a key and the server offers none");
}

Test(tls, channel_export__agrees_at_both_ends_and_nowhere_else)
{
    struct node *server = node_serve(with_key(node_new(), "0123456789abcdef"));
    struct node *clients[] = {node_open(with_key(node_new(), "0123456789abcdef")),
                              node_open(with_key(node_new(), "0123456789abcdef"))};
    uint8_t secrets[6][32];
    for (size_t i = 0; i < COUNT_OF(secrets); i++) {
        /* Each differs from another in only its context, its channel or its connection. */
        struct node *client = clients[i / 4];
        if (i % 2 == 0)
            establish(client, server);
        uint8_t theirs[32];
        const uint64_t context[2] = {7, i % 2};
        cr_assert(!channel_export(client->newest->channel, context, secrets[i], 32) &&
                  !channel_export(server->newest->channel, context, theirs, 32));
        cr_assert_arr_eq(secrets[i], theirs, 32);
        for (size_t j = 0; j < i; j++)
            cr_assert_arr_neq(secrets[i], secrets[j], 32);
    }
}

static void expect_unusable(struct node *node, int error, const char *words)
{
    cr_assert_eq(node_try_open(node), error, "%s", verve_errmsg());
    EXPECT_WORDS(verve_errmsg(), words);
}

Test(tls, control_open__unusable_settings)
{
    expect_unusable(with_key(certified("client"), "0123456789abcdef"), -EINVAL, "not both");
    expect_unusable(certified("absent"), -ENOENT, "cannot load cert_file");
    expect_unusable(with_certificate(node_new(), "client", "absent"), -ENOENT, "ca_file");
    pki_write("junk.crt", "junk");
    expect_unusable(with_certificate(node_new(), "client", "junk"), -EINVAL, "ca_file");

    struct node *node = certified("client");
    struct credential_settings *settings = &node->settings.credential;
    SET_TEXT(settings->cert_key_file, pki_path("server.key").text);
    expect_unusable(node, -EINVAL, "key values mismatch");
    *settings->ca_file = '\0';
    expect_unusable(node, -EINVAL, "need all of");
    *settings = (struct credential_settings){.allow_identities = "a.test"};
    expect_unusable(node, -EINVAL, "allow_identities needs");
    *settings = (struct credential_settings){.accept_key_file = "/key"};
    expect_unusable(node, -EINVAL, "accept_key_file needs");
}
