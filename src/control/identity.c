#include "control/identity.h"

#include <fnmatch.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <string.h>

static const ASN1_STRING *first_of_type(const GENERAL_NAMES *names, int type)
{
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++)
        if (sk_GENERAL_NAME_value(names, i)->type == type)
            return sk_GENERAL_NAME_value(names, i)->d.ia5;
    return NULL;
}

/* A name that is cut short, or that has a zero byte, could pass for another. */
static bool copy_name(const ASN1_STRING *name, char identity[IDENTITY_SIZE])
{
    const uint8_t *bytes = ASN1_STRING_get0_data(name);
    int len = ASN1_STRING_length(name);
    if (len >= IDENTITY_SIZE)
        return false;
    for (int i = 0; i < len; i++)
        if (bytes[i] <= ' ' || bytes[i] > '~')
            return false;
    snprintf(identity, IDENTITY_SIZE, "%.*s", len, bytes);
    return true;
}

bool identity_of(const X509 *certificate, char identity[IDENTITY_SIZE])
{
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    const ASN1_STRING *name = first_of_type(names, GEN_URI);
    if (!name)
        name = first_of_type(names, GEN_DNS);
    *identity = '\0';
    bool valid = !name || copy_name(name, identity);
    GENERAL_NAMES_free(names);
    return valid;
}

bool certificate_is_for(X509 *certificate, const char *name)
{
    char text[IDENTITY_SIZE];
    if (strstr(name, "://"))
        return identity_of(certificate, text) && !strcmp(text, name);
    snprintf(text, sizeof(text), "%.*s", (int)strcspn(name, "%"), name); /* without a zone */
    int matches = X509_check_ip_asc(certificate, text, 0);
    if (matches != -2) /* which means that it is no address */
        return matches == 1;
    return X509_check_host(certificate, name, 0,
                           X509_CHECK_FLAG_NEVER_CHECK_SUBJECT |
                               X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS,
                           NULL) == 1;
}

bool identity_is_allowed(const char *identity, const char *patterns)
{
    char copy[IDENTITY_LIST_SIZE];
    char *rest;
    snprintf(copy, sizeof(copy), "%s", patterns);
    for (char *pattern = strtok_r(copy, ", ", &rest); pattern;
         pattern = strtok_r(NULL, ", ", &rest))
        if (!fnmatch(pattern, identity, 0))
            return true;
    return !*patterns;
}
