#include "control/pki.h"
#include "control/rig.h"

#define OLD_KEY "the key that is on its way out"
#define NEW_KEY "the key that is on its way in"

RIG_SUITE(keyring);

/* Over a connection of its own. */
static bool can_connect(struct node *client, const struct node *server)
{
    struct party *party = dial(client, server->address, "");
    AWAIT(party->connected || party->ended);
    bool connected = party->connected;
    party_free(party);
    pump_for(10 * MILLISECOND);
    return connected;
}

static struct node *with_files(const char *key, const char *accepted)
{
    struct node *node = node_new();
    SET_TEXT(node->settings.credential.key_file, pki_path(key).text);
    SET_TEXT(node->settings.credential.accept_key_file, pki_path(accepted).text);
    return node;
}

Test(keyring, keys__overlap_and_no_channel_ends)
{
    pki_write("key", OLD_KEY);
    struct node *server = node_serve(with_files("key", "other"));
    struct node *rotating = node_open(with_files("key", "other"));
    struct node *old = node_open(with_key(node_new(), OLD_KEY));
    struct node *new = node_open(with_key(node_new(), NEW_KEY));
    struct node *revoked = node_open(with_key(node_new(), OLD_KEY));
    struct party *lasting = establish(revoked, server);
    cr_assert(!can_connect(new, server));

    pki_write("other", NEW_KEY);
    AWAIT(can_connect(new, server));
    cr_assert(can_connect(old, server) && can_connect(rotating, server));

    pki_write("key", NEW_KEY);
    unlink(pki_path("other").text);
    AWAIT(!can_connect(old, server));
    AWAIT(can_connect(rotating, server));
    expect_end(dial(revoked, server->address, ""), -ESHUTDOWN, true, "credentials have changed");
    cr_assert(!can_connect(revoked, server));
    expect_echo(lasting);
}

Test(keyring, certificates__a_broken_update_leaves_the_last_good_ones)
{
    pki_issue("ca", NULL, "", 1);
    pki_issue("server", "ca", "IP:127.0.0.1", 1);
    pki_issue("client", "ca", "DNS:before.test", 1);
    struct node *server = node_serve(with_certificate(node_new(), "server", "ca"));
    struct node *client = node_open(with_certificate(node_new(), "client", "ca"));
    pki_write("client.crt", "half a file");
    AWAIT(warnings_logged());
    EXPECT_WORDS(first_warning(), "earlier credentials stay in use: cannot load cert_file");

    for (bool renewed = false;; renewed = true) {
        struct party *party = establish(client, server);
        if (!strcmp(channel_identity(server->newest->channel), "after.test") && renewed)
            break;
        cr_assert_str_eq(channel_identity(server->newest->channel), "before.test");
        party_free(party);
        if (!renewed)
            pki_issue("client", "ca", "DNS:after.test", 1);
        pump_for(50 * MILLISECOND);
    }
}
