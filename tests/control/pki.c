#include "control/pki.h"

#include <dirent.h>
#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : abort())

#define DAY (24L * 3600)

static char folder[32];

void pki_remove(void)
{
    DIR *entries = *folder ? opendir(folder) : NULL;
    if (!entries)
        return;
    for (struct dirent *entry; (entry = readdir(entries));)
        unlinkat(dirfd(entries), entry->d_name, 0);
    closedir(entries);
    rmdir(folder);
    *folder = '\0';
}

static struct pki_path path_with(const char *name, const char *suffix)
{
    if (!*folder) {
        snprintf(folder, sizeof(folder), "/tmp/verve-pki-XXXXXX");
        REQUIRE(mkdtemp(folder) && !atexit(pki_remove));
    }
    struct pki_path path;
    snprintf(path.text, sizeof(path.text), "%s/%s%s", folder, name, suffix);
    return path;
}

struct pki_path pki_path(const char *name)
{
    return path_with(name, "");
}

static FILE *begin_file(void)
{
    FILE *file = fdopen(open(pki_path("new").text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600), "w");
    REQUIRE(file);
    return file;
}

static void end_file(FILE *file, const char *name, const char *suffix)
{
    REQUIRE(!fclose(file) && !rename(pki_path("new").text, path_with(name, suffix).text));
}

struct pki_path pki_write(const char *name, const char *text)
{
    FILE *file = begin_file();
    fputs(text, file);
    end_file(file, name, "");
    return pki_path(name);
}

static X509_NAME *common_name(const char *name)
{
    X509_NAME *made = X509_NAME_new();
    REQUIRE(X509_NAME_add_entry_by_txt(made, "CN", MBSTRING_ASC, (const uint8_t *)name, -1, -1, 0));
    return made;
}

static EVP_PKEY *key_of(const char *name)
{
    FILE *file = fopen(path_with(name, ".key").text, "re");
    REQUIRE(file);
    EVP_PKEY *key = PEM_read_PrivateKey(file, NULL, NULL, NULL);
    fclose(file);
    return key;
}

static void extend(X509 *certificate, int nid, const char *value)
{
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, NULL, nid, value);
    REQUIRE(extension && X509_add_ext(certificate, extension, -1));
    X509_EXTENSION_free(extension);
}

void pki_issue(const char *name, const char *issuer, const char *names, int days)
{
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    FILE *file = begin_file();
    REQUIRE(PEM_write_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL));
    end_file(file, name, ".key");

    X509 *certificate = X509_new();
    X509_NAME *subject = common_name(name);
    X509_NAME *signer = common_name(issuer ? issuer : name);
    EVP_PKEY *signing_key = key_of(issuer ? issuer : name);
    X509_set_version(certificate, X509_VERSION_3);
    X509_set_subject_name(certificate, subject);
    X509_set_issuer_name(certificate, signer);
    X509_set_pubkey(certificate, key);
    X509_gmtime_adj(X509_getm_notBefore(certificate), -2 * DAY);
    X509_gmtime_adj(X509_getm_notAfter(certificate), days * DAY);
    extend(certificate, NID_basic_constraints, issuer ? "CA:FALSE" : "critical,CA:TRUE");
    if (*names)
        extend(certificate, NID_subject_alt_name, names);
    file = begin_file();
    REQUIRE(X509_sign(certificate, signing_key, EVP_sha256()) && PEM_write_X509(file, certificate));
    end_file(file, name, ".crt");

    EVP_PKEY_free(signing_key);
    X509_NAME_free(signer);
    X509_NAME_free(subject);
    X509_free(certificate);
    EVP_PKEY_free(key);
}
