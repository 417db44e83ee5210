/* The frames of a control connection, as docs/protocol.md lays them out. */
#ifndef VERVE_CONTROL_FRAME_H
#define VERVE_CONTROL_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TCP_FRAME_LENGTH_SIZE 2
#define TCP_FRAME_MAX         4096 /* bytes after the length */
#define RELEASE_MAX           32   /* bytes */
#define REASON_SIZE           1024 /* bytes, with the terminator */

enum tcp_frame_type {
    TCP_FRAME_HELLO = 1,
    TCP_FRAME_REFUSE = 3,
    TCP_FRAME_HEARTBEAT,
    TCP_FRAME_OPEN,
    TCP_FRAME_MESSAGE,
    TCP_FRAME_CLOSE,
    TCP_FRAME_RETIRE,
};

enum hello_flag {
    HELLO_FROM_SERVER = 1,
    HELLO_SEALS = 2,
};

struct tcp_frame {
    uint8_t type;
    uint64_t channel; /* OPEN, MESSAGE, CLOSE */
    int error;        /* REFUSE, CLOSE: a negative errno, or 0 */
    const void *data; /* a release, a reason, an endpoint's name or a message */
    size_t len;
    struct {
        uint16_t oldest, newest; /* versions */
        uint8_t flags;
        int64_t peer_timeout; /* ns */
    } hello;
};

/* Writes the type and fields, at most TCP_FRAME_MAX bytes, and returns how many. */
size_t tcp_frame_encode(const struct tcp_frame *frame, uint8_t *body);

/* False if a field is cut short or out of range. frame->data points into `body`. */
bool tcp_frame_decode(struct tcp_frame *frame, const uint8_t *body, size_t len);

/* The frame's data as a string of printable ASCII. Returns `text`. */
const char *tcp_frame_text(const struct tcp_frame *frame, char *text, size_t size);

#endif
