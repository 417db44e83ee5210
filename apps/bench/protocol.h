/* What a benchmark's client and server say to each other. */
#ifndef VERVE_BENCH_PROTOCOL_H
#define VERVE_BENCH_PROTOCOL_H

#include <stdint.h>

#define PROTOCOL_VERSION 1

enum method {
    /* Measured. They carry no header, so a size is exactly the size of the message. */
    METHOD_ECHO = 1,
    METHOD_ECHO_VERIFIED,
    METHOD_SIZED, /* the reply has the size that METHOD_REPLY_FORMAT set for the session */
    METHOD_SIZED_VERIFIED,
    METHOD_WORK,   /* an echo, after the server's --work */
    METHOD_BODIES, /* the data is a bodies_header; the request and the reply are bodies */

    /* Control, in JSON. A reply of {error} is a refusal. */
    METHOD_HELLO = 16,   /* {version} -> {machine, cores[], gpu} */
    METHOD_REPLY_FORMAT, /* {reply_size, verify} -> {} */
    METHOD_COUNTERS,     /* {} -> {retransmits, bytes_copied} of the server's end of the session */
    METHOD_CALL_BACK, /* {port, sessions, size, reply_size, verify, bodies, depth, calls, seconds}
                         -> {}, once the server has run that workload against the caller */
    METHOD_BARRIER,   /* {clients, share} -> {shares[]}, once that many clients have called */
};

/* Little-endian. */
struct bodies_header {
    uint32_t reply_size;
    uint32_t verify;
};

/* Codes of verve_fail. */
enum failure {
    FAILURE_CORRUPT = 1,
    FAILURE_NO_REPLY_FORMAT,
    FAILURE_NO_REPLY,
};

/* Replies up to this size are read where they arrive. Larger ones land in the caller's buffer, and
 * those of METHOD_SIZED are a lent body. */
#define SMALL_REPLY 512

#define MAX_SIZE     (1 << 30)
#define MAX_DEPTH    65536
#define MAX_SESSIONS 65536
#define MAX_SENDERS  4096
#define MAX_CLIENTS  1024
#define MAX_SECONDS  1000000

#endif
