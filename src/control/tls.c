#include "control/tls.h"

#include "base/error.h"
#include "control/identity.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define SAME_KIND "give both the same key_file, or both certificates"

struct tls {
    SSL *ssl;
    struct credentials *credentials; /* until the handshake is done */
    struct unread *input;            /* these two during a call */
    struct byte_queue *output;
    char *identity;
    bool open;
    bool key_offered, key_known; /* to this server */
    bool out_of_memory;
    char server_name[];
};

/* ---- OpenSSL's way to `input` and `output` ---- */

static BIO_METHOD *queues_method;

static int read_input(BIO *bio, char *data, int size)
{
    struct unread *input = ((struct tls *)BIO_get_data(bio))->input;
    BIO_clear_retry_flags(bio);
    if (!input || !input->len) {
        BIO_set_retry_read(bio);
        return -1;
    }
    size_t len = MIN((size_t)size, input->len);
    memcpy(data, input->data, len);
    unread_skip(input, len);
    return (int)len;
}

static int write_output(BIO *bio, const char *data, int len)
{
    struct tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    tls->out_of_memory |= byte_queue_append(tls->output, data, (size_t)len) != 0;
    return tls->out_of_memory ? -1 : len;
}

static long control_queues(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static void make_queues_method(void)
{
    queues_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "verve");
    if (!queues_method)
        return;
    BIO_meth_set_read(queues_method, read_input);
    BIO_meth_set_write(queues_method, write_output);
    BIO_meth_set_ctrl(queues_method, control_queues);
}

/* ---- Pre-shared keys ---- */

static SSL_SESSION *session_for(SSL *ssl, const struct shared_key *key)
{
    static const uint8_t aes_128_gcm_sha256[] = {0x13, 0x01};
    SSL_SESSION *session = SSL_SESSION_new();
    if (session && SSL_SESSION_set1_master_key(session, key->secret, sizeof(key->secret)) &&
        SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, aes_128_gcm_sha256)) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const uint8_t **identity, size_t *len,
                     SSL_SESSION **session)
{
    (void)digest;
    const struct tls *tls = SSL_get_app_data(ssl);
    const struct shared_key *key = &tls->credentials->keys[0];
    *identity = key->identity;
    *len = sizeof(key->identity);
    *session = session_for(ssl, key);
    return *session != NULL;
}

static int find_key(SSL *ssl, const uint8_t *identity, size_t len, SSL_SESSION **session)
{
    struct tls *tls = SSL_get_app_data(ssl);
    const struct shared_key *keys = tls->credentials->keys;
    tls->key_offered = true;
    *session = NULL;
    for (unsigned i = 0; i < tls->credentials->key_count && !*session; i++)
        if (len == sizeof(keys[i].identity) && !CRYPTO_memcmp(identity, keys[i].identity, len))
            *session = session_for(ssl, &keys[i]);
    tls->key_known = *session != NULL;
    return tls->key_known;
}

/* ---- The connection ---- */

static void choose_role(struct tls *tls, bool server)
{
    bool has_key = tls->credentials->key_count;
    /* A client with a key trusts no certificate, so a server cannot use one in the key's place. */
    SSL_set_verify(tls->ssl,
                   server && has_key ? SSL_VERIFY_NONE
                                     : SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
                   NULL);
    if (server) {
        SSL_set_psk_find_session_callback(tls->ssl, find_key);
        SSL_set_accept_state(tls->ssl);
    } else {
        SSL_set_psk_use_session_callback(tls->ssl, has_key ? offer_key : NULL);
        SSL_set_connect_state(tls->ssl);
    }
}

struct tls *tls_new(struct credentials *credentials, const char *server_name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_queues_method);
    size_t name_len = server_name ? strlen(server_name) : 0;
    struct tls *tls = calloc(1, sizeof(*tls) + name_len + 1);
    if (tls)
        tls->ssl = SSL_new(credentials->context);
    BIO *queues = tls && tls->ssl && queues_method ? BIO_new(queues_method) : NULL;
    if (queues)
        SSL_set_bio(tls->ssl, queues, queues);
    if (!queues || !SSL_set_app_data(tls->ssl, tls)) {
        tls_free(tls);
        ERR_clear_error();
        return fail(NULL, "out of memory for a TLS connection");
    }
    BIO_set_data(queues, tls);
    BIO_set_init(queues, 1);
    if (server_name)
        memcpy(tls->server_name, server_name, name_len + 1);
    tls->credentials = credentials;
    credentials->references++;
    choose_role(tls, !server_name);
    return tls;
}

void tls_free(struct tls *tls)
{
    if (!tls)
        return;
    SSL_free(tls->ssl);
    credentials_release(tls->credentials);
    free(tls->identity);
    free(tls);
}

bool tls_may_begin_with(uint8_t byte)
{
    return byte == SSL3_RT_HANDSHAKE || byte == SSL3_RT_ALERT;
}

bool tls_is_open(const struct tls *tls)
{
    return tls->open;
}

bool tls_has_expired(const struct tls *tls)
{
    const X509 *certificate = SSL_get0_peer_certificate(tls->ssl);
    return certificate && X509_cmp_current_time(X509_get0_notAfter(certificate)) < 0;
}

char *tls_take_identity(struct tls *tls)
{
    char *identity = tls->identity;
    tls->identity = NULL;
    return identity;
}

static void begin_call(struct tls *tls, struct unread *input, struct byte_queue *output)
{
    tls->input = input;
    tls->output = output;
    ERR_clear_error();
}

static bool is_about_certificate(int alert)
{
    return (alert >= SSL_AD_BAD_CERTIFICATE && alert <= SSL_AD_CERTIFICATE_UNKNOWN) ||
           alert == SSL_AD_UNKNOWN_CA || alert == SSL_AD_CERTIFICATE_REQUIRED;
}

static int explain_failure(struct tls *tls)
{
    bool server = SSL_is_server(tls->ssl);
    const char *self = server ? "server" : "client";
    const char *peer = server ? "client" : "server";
    int code = ERR_GET_REASON(ERR_peek_error());
    const char *reason = openssl_reason();
    long verdict = SSL_get_verify_result(tls->ssl);
    bool has_key = tls->credentials && tls->credentials->key_count;
    tls->open = false;
    if (tls->out_of_memory)
        return fail(-ENOMEM, "out of memory for a control connection's buffer");
    if (tls->credentials && server && tls->key_offered && has_key && !tls->key_known)
        return fail(-EACCES,
                    "the client and the server have different keys; give both the same key_file");
    if (tls->credentials && server && tls->key_offered != has_key)
        return fail(-EACCES, "the %s has a key and the %s offers none; " SAME_KIND,
                    has_key ? self : peer, has_key ? peer : self);
    if (tls->credentials && !has_key && verdict != X509_V_OK)
        return fail(-EACCES,
                    "the %s does not accept the %s's certificate: %s; see the %s's ca_file", self,
                    peer, X509_verify_cert_error_string(verdict), self);
    if (is_about_certificate(code - SSL_AD_REASON_OFFSET))
        return fail(-EACCES,
                    "the %s does not accept the %s's certificate: %s; see the %s's ca_file", peer,
                    self, SSL_alert_desc_string_long(code - SSL_AD_REASON_OFFSET), peer);
    if (tls->credentials)
        return fail(-EACCES, "the TLS handshake with the %s failed: %s", peer, reason);
    return fail(-EPROTO, "the control connection failed authentication, or was cut: %s", reason);
}

static int check_certificate(struct tls *tls)
{
    X509 *certificate = SSL_get0_peer_certificate(tls->ssl);
    bool server = SSL_is_server(tls->ssl);
    char identity[IDENTITY_SIZE];
    if (!certificate || !identity_of(certificate, identity))
        return fail(-EACCES, "the name in the %s's certificate is not plain text of up to %d bytes",
                    server ? "client" : "server", IDENTITY_SIZE - 1);
    if (server && !identity_is_allowed(identity, tls->credentials->settings.allow_identities))
        return fail(-EACCES, "the server's allow_identities does not include '%s'", identity);
    if (!server && !certificate_is_for(certificate, tls->server_name))
        return fail(
            -EACCES,
            "the server's certificate is for '%s', not '%s'; connect to a name that it has, "
            "or set peer_identity",
            identity, tls->server_name);
    tls->identity = strdup(identity);
    return tls->identity ? 0 : fail(-ENOMEM, "out of memory for a peer's identity");
}

int tls_handshake(struct tls *tls, struct unread *input, struct byte_queue *output)
{
    begin_call(tls, input, output);
    if (SSL_do_handshake(tls->ssl) != 1)
        return SSL_get_error(tls->ssl, -1) == SSL_ERROR_WANT_READ ? 0 : explain_failure(tls);
    tls->open = true;
    int error = 0;
    if (!tls->credentials->key_count)
        error = check_certificate(tls);
    else if (!SSL_session_reused(tls->ssl))
        error = fail(-EACCES, "the peer did not use the key; " SAME_KIND);
    credentials_release(tls->credentials);
    tls->credentials = NULL;
    return error ? error : 1;
}

int tls_read(struct tls *tls, struct unread *input, struct byte_queue *output, void *data,
             size_t size)
{
    begin_call(tls, input, output);
    int len = SSL_read(tls->ssl, data, (int)size);
    if (len > 0)
        return len;
    return SSL_get_error(tls->ssl, len) == SSL_ERROR_WANT_READ ? 0 : explain_failure(tls);
}

int tls_write(struct tls *tls, struct byte_queue *output, const void *data, size_t len)
{
    begin_call(tls, NULL, output);
    return SSL_write(tls->ssl, data, (int)len) > 0 ? 0 : explain_failure(tls);
}

int tls_export(struct tls *tls, const void *context, size_t context_len, void *secret, size_t size)
{
    static const char label[] = "EXPORTER-verve-path";
    if (SSL_export_keying_material(tls->ssl, secret, size, label, sizeof(label) - 1, context,
                                   context_len, 1) == 1)
        return 0;
    return fail(-EIO, "OpenSSL cannot export a session's keys: %s", openssl_reason());
}
