#include "control/credentials.h"

#include "base/error.h"
#include "base/log.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define LOAD_ATTEMPTS 3

#define FIELD(name) #name, offsetof(struct credential_settings, name)

static const struct file {
    const char *setting;
    size_t offset;
    bool is_secret;
} files[CREDENTIAL_FILES] = {
    {FIELD(key_file), true},      {FIELD(accept_key_file), true}, {FIELD(cert_file), false},
    {FIELD(cert_key_file), true}, {FIELD(ca_file), false},
};

static const char *path_of(const struct credential_settings *settings, const struct file *file)
{
    return (const char *)settings + file->offset;
}

const char *openssl_reason(void)
{
    unsigned long error = ERR_peek_error();
    const char *reason = ERR_SYSTEM_ERROR(error) ? strerrordesc_np(ERR_GET_REASON(error))
                                                 : ERR_reason_error_string(error);
    ERR_clear_error();
    return reason ? reason : "OpenSSL gives no reason";
}

/* A setting that would have no effect is an error, since its author expects protection. */
int credential_settings_check(const struct credential_settings *settings)
{
    int certificate_files =
        !!*settings->cert_file + !!*settings->cert_key_file + !!*settings->ca_file;
    if (*settings->key_file && certificate_files)
        return fail(-EINVAL,
                    "set either key_file, or cert_file, cert_key_file and ca_file; not both");
    if (certificate_files % 3)
        return fail(-EINVAL, "certificates need all of cert_file, cert_key_file and ca_file");
    if (settings->encrypt == ENCRYPT_YES && !has_credential(settings))
        return fail(-EINVAL, "encrypt = yes needs a key_file, or certificates");
    if (*settings->accept_key_file && !*settings->key_file)
        return fail(-EINVAL, "accept_key_file needs a key_file");
    if (*settings->allow_identities && !certificate_files)
        return fail(-EINVAL, "allow_identities needs cert_file, cert_key_file and ca_file");
    return 0;
}

const char *credential_settings_differ(const struct credential_settings *a,
                                       const struct credential_settings *b)
{
    for (const struct file *file = files; file < files + CREDENTIAL_FILES; file++)
        if (strcmp(path_of(a, file), path_of(b, file)) != 0)
            return file->setting;
    if (seals_calls(a) != seals_calls(b))
        return "encrypt";
    return strcmp(a->allow_identities, b->allow_identities) != 0 ? "allow_identities" : NULL;
}

struct files_version credentials_version(const struct credential_settings *settings)
{
    struct files_version version = {0};
    for (size_t i = 0; i < CREDENTIAL_FILES; i++) {
        struct stat status;
        const char *path = path_of(settings, &files[i]);
        if (!*path || stat(path, &status))
            continue;
        version.of[i].device = status.st_dev;
        version.of[i].inode = status.st_ino;
        version.of[i].size = (uint64_t)status.st_size;
        version.of[i].changed_at =
            (uint64_t)(status.st_ctim.tv_sec * SECOND + status.st_ctim.tv_nsec);
    }
    return version;
}

/* Whoever opens a file reports that it is missing. */
static int check_files(const struct credential_settings *settings)
{
    for (const struct file *file = files; file < files + CREDENTIAL_FILES; file++) {
        struct stat status;
        const char *path = path_of(settings, file);
        if (!*path || stat(path, &status))
            continue;
        if (!S_ISREG(status.st_mode))
            return fail(-EINVAL, "%s %s is not a regular file", file->setting, path);
        if (file->is_secret && status.st_mode & S_IROTH)
            log_warning("every user of this machine can read %s %s; chmod 600 it", file->setting,
                        path);
    }
    return 0;
}

static int load_keys(struct credentials *credentials)
{
    const struct credential_settings *settings = &credentials->settings;
    credentials->key_count = 1;
    int error = key_load(&credentials->keys[0], "key_file", settings->key_file);
    if (error || !*settings->accept_key_file)
        return error;
    error = key_load(&credentials->keys[1], "accept_key_file", settings->accept_key_file);
    credentials->key_count += !error;
    return error == -ENOENT ? 0 : error; /* it need exist only during a rotation */
}

/* OpenSSL would ask at the terminal. */
/* NOLINTNEXTLINE(readability-non-const-parameter): OpenSSL's signature */
static int no_passphrase(char *buffer, int size, int writing, void *arg)
{
    (void)buffer, (void)size, (void)writing, (void)arg;
    return -1;
}

static int fail_to_load(const char *setting, const char *path, const char *wanted)
{
    unsigned long first = ERR_peek_error();
    return fail(ERR_SYSTEM_ERROR(first) ? -ERR_GET_REASON(first) : -EINVAL,
                "cannot load %s %s: %s; it must hold %s", setting, path, openssl_reason(), wanted);
}

static int load_certificates(struct credentials *credentials)
{
    const struct credential_settings *settings = &credentials->settings;
    SSL_CTX *context = credentials->context;
    SSL_CTX_set_default_passwd_cb(context, no_passphrase);
    if (SSL_CTX_use_certificate_chain_file(context, settings->cert_file) != 1)
        return fail_to_load("cert_file", settings->cert_file, "a PEM certificate, then its chain");
    if (SSL_CTX_use_PrivateKey_file(context, settings->cert_key_file, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(context) != 1)
        return fail_to_load("cert_key_file", settings->cert_key_file,
                            "the key of cert_file, as PEM with no passphrase");
    if (SSL_CTX_load_verify_file(context, settings->ca_file) != 1)
        return fail_to_load("ca_file", settings->ca_file, "PEM certificates");
    /* Whatever ca_file holds is trusted, though it be an intermediate. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    return 0;
}

static int make_context(struct credentials *credentials)
{
    /* A program may exit with endpoints open, while the control thread is inside OpenSSL. */
    OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL);
    ERR_clear_error();
    SSL_CTX *context = credentials->context = SSL_CTX_new(TLS_method());
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, TLS1_3_RFC_AES_128_GCM_SHA256))
        return fail(-EIO, "OpenSSL cannot set up TLS 1.3: %s", openssl_reason());
    SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    return *credentials->settings.key_file ? load_keys(credentials)
                                           : load_certificates(credentials);
}

static int load_once(struct credentials **loaded, const struct credential_settings *settings)
{
    int error = check_files(settings);
    if (error)
        return error;
    struct credentials *credentials = malloc(sizeof(*credentials));
    if (!credentials)
        return fail(-ENOMEM, "out of memory for an endpoint's credentials");
    *credentials = (struct credentials){.settings = *settings, .references = 1};
    error = make_context(credentials);
    if (error)
        credentials_release(credentials);
    else
        *loaded = credentials;
    return error;
}

/* Files that are replaced together, as a Kubernetes secret's are, must be read together. */
int credentials_load(struct credentials **loaded, const struct credential_settings *settings,
                     struct files_version *version)
{
    for (int attempt = 1;; attempt++) {
        *loaded = NULL;
        *version = credentials_version(settings);
        int error = load_once(loaded, settings);
        struct files_version after = credentials_version(settings);
        if (attempt == LOAD_ATTEMPTS || !memcmp(version, &after, sizeof(after)))
            return error;
        credentials_release(*loaded);
    }
}

void credentials_release(struct credentials *credentials)
{
    if (!credentials || --credentials->references)
        return;
    SSL_CTX_free(credentials->context);
    explicit_bzero(credentials->keys, sizeof(credentials->keys));
    free(credentials);
}
