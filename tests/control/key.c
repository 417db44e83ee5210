#include "control/rig.h"

#include <sys/stat.h>

#define KEY "correct horse battery staple"

RIG_SUITE(key);

static struct party *dial_with_keys(const char *client_key, const char *server_key)
{
    struct node *server = node_serve(server_key ? with_key(node_new(), server_key) : node_new());
    struct node *client = node_open(client_key ? with_key(node_new(), client_key) : node_new());
    return dial(client, server->address, "");
}

Test(key, key_load__line_ends_do_not_change_the_key)
{
    expect_echo(dial_with_keys(KEY "\n", KEY));
    expect_echo(dial_with_keys(KEY "\r\n", KEY "\n"));
    expect_echo(dial_with_keys("\xef\xbb\xbf" KEY " \r\n\r\n", KEY));
    cr_assert_eq(warnings_logged(), 0);
}

Test(key, handshake__a_mismatch_says_which)
{
    expect_end(dial_with_keys(KEY, KEY "s"), -EACCES, true, "have different keys");
    expect_end(dial_with_keys(KEY, NULL), -EACCES, true,
               "client has a key or a certificate and the server has none");
    expect_end(dial_with_keys(NULL, KEY), -EACCES, true,
               "server has a key or a certificate and the client has none");
}

static void expect_unusable(struct node *node, int error, const char *words)
{
    cr_assert_eq(node_try_open(node), error);
    EXPECT_WORDS(verve_errmsg(), words);
    EXPECT_WORDS(verve_errmsg(), node->settings.credential.key_file);
}

Test(key, key_load__unusable_files)
{
    char long_key[KEY_FILE_MAX + 2] = {0};
    memset(long_key, 'k', KEY_FILE_MAX + 1);
    expect_unusable(with_key(node_new(), ""), -EINVAL, "has 0 bytes");
    expect_unusable(with_key(node_new(), "fifteen letters\r\n"), -EINVAL, "needs 16 or more");
    expect_unusable(with_key(node_new(), long_key), -EINVAL, "longer than 4096");

    struct node *node = with_key(node_new(), KEY);
    unlink(node->settings.credential.key_file);
    expect_unusable(node, -ENOENT, "cannot open key_file");
    cr_assert_eq(mkfifo(node->settings.credential.key_file, 0600), 0);
    expect_unusable(node, -EINVAL, "not a regular file");
}

Test(key, key_load__warns_if_everyone_can_read_it)
{
    struct node *node = with_key(node_new(), KEY);
    chmod(node->settings.credential.key_file, 0644);
    node_open(node);
    cr_assert_eq(warnings_logged(), 1);
    EXPECT_WORDS(first_warning(), "chmod 600");
}
