/* Keys and certificates for tests, in a temporary folder that goes when the process exits. */
#ifndef VERVE_TESTS_CONTROL_PKI_H
#define VERVE_TESTS_CONTROL_PKI_H

#include <stdio.h>

#define PKI_PATH_SIZE 64

#define SET_TEXT(array, text) snprintf(array, sizeof(array), "%s", text)

struct pki_path {
    char text[PKI_PATH_SIZE];
};

struct pki_path pki_path(const char *name);

/* Replaces the file in one step. Only its owner can read it. */
struct pki_path pki_write(const char *name, const char *text);

/* Writes NAME.crt and NAME.key. `names` is like "DNS:a.test,IP:127.0.0.1", or "". With no `issuer`
 * it is an authority. It is valid from two days ago until `days` from now. */
void pki_issue(const char *name, const char *issuer, const char *names, int days);

/* For a process that may end without running its exit handlers. */
void pki_remove(void);

#endif
