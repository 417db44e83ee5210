/* One control connection's protocol: bytes in, bytes and frames out. No socket and no clock. */
#ifndef VERVE_CONTROL_DIALOGUE_H
#define VERVE_CONTROL_DIALOGUE_H

#include "control/frame.h"
#include "control/key.h"

#define CONTROL_VERSION 1

enum dialogue_phase {
    AWAITING_MAGIC,
    AWAITING_HELLO,
    AWAITING_PROOF,
    DIALOGUE_OPEN,
};

/* Holds no memory while empty. */
struct byte_queue {
    uint8_t *bytes;
    uint32_t start, end, size;
};

struct dialogue {
    enum dialogue_phase phase;
    bool server;
    bool spoke;                        /* the magic is queued or sent */
    struct key key;                    /* the shared one; after both hellos, this connection's */
    uint8_t transcript[KEY_SIZE];      /* a hash of the hellos so far */
    uint64_t sent, received;           /* frames that had a MAC */
    uint64_t last_channel;             /* the highest id opened */
    int64_t own_timeout, peer_timeout; /* ns; each side's peer_timeout */
    struct byte_queue input;           /* part of one frame */
    struct byte_queue output;
};

/* What is left of the bytes that arrived. */
struct unread {
    const uint8_t *data;
    size_t len;
};

enum dialogue_event {
    DIALOGUE_NEEDS_MORE, /* everything is consumed */
    DIALOGUE_OPENED,     /* the handshake is done */
    DIALOGUE_FRAME,      /* OPEN, MESSAGE, CLOSE or RETIRE, valid for this side */
    DIALOGUE_REFUSED,    /* the frame is the server's REFUSE */
};

void dialogue_init(struct dialogue *dialogue, bool server, const struct key *key, int64_t timeout);

/* Frees the queues and wipes the key. Harmless when repeated. */
void dialogue_release(struct dialogue *dialogue);

/* The client speaks first. */
int dialogue_greet(struct dialogue *dialogue);

/* Consumes bytes up to the next dialogue_event and returns it, or an error that ends the dialogue.
 * frame->data lasts until the next call, which must follow until DIALOGUE_NEEDS_MORE. */
int dialogue_read(struct dialogue *dialogue, struct unread *unread, struct frame *frame);

/* Queues a frame. Before the dialogue is open, that can only be a server's REFUSE. */
int dialogue_write(struct dialogue *dialogue, const struct frame *frame);

static inline size_t dialogue_unsent(const struct dialogue *dialogue)
{
    return dialogue->output.end - dialogue->output.start;
}

static inline const uint8_t *dialogue_output(const struct dialogue *dialogue)
{
    return dialogue->output.bytes + dialogue->output.start;
}

/* Drops the first `len` bytes of the output. */
void dialogue_sent(struct dialogue *dialogue, size_t len);

#endif
