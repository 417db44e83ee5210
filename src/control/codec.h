/* One control connection's protocol: bytes in, bytes and frames out. No socket and no clock. */
#ifndef VERVE_CONTROL_CODEC_H
#define VERVE_CONTROL_CODEC_H

#include "control/frame.h"
#include "control/key.h"

#define CONTROL_VERSION 1

enum codec_phase {
    AWAITING_MAGIC,
    AWAITING_HELLO,
    AWAITING_PROOF,
    CODEC_OPEN,
};

/* Holds no memory while empty. */
struct byte_queue {
    uint8_t *bytes;
    uint32_t start, end, size;
};

struct codec {
    enum codec_phase phase;
    bool server;
    bool magic_sent;                   /* the magic is queued or sent */
    struct auth_key key;               /* the shared one; after both hellos, this connection's */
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

enum codec_event {
    CODEC_NEEDS_MORE, /* everything is consumed */
    CODEC_OPENED,     /* the handshake is done */
    CODEC_FRAME,      /* OPEN, MESSAGE, CLOSE or RETIRE, valid for this side */
    CODEC_REFUSED,    /* the frame is the server's REFUSE */
};

void codec_init(struct codec *codec, bool server, const struct auth_key *key, int64_t timeout);

/* Frees the queues and wipes the key. Harmless when repeated. */
void codec_release(struct codec *codec);

/* The client speaks first. */
int codec_send_hello(struct codec *codec);

/* Consumes bytes up to the next codec_event and returns it, or an error that ends the connection.
 * frame->data lasts until the next call, which must follow until CODEC_NEEDS_MORE. */
int codec_read(struct codec *codec, struct unread *unread, struct tcp_frame *frame);

/* Queues a frame. Before the handshake is done, that can only be a server's REFUSE. */
int codec_write(struct codec *codec, const struct tcp_frame *frame);

static inline size_t codec_unsent(const struct codec *codec)
{
    return codec->output.end - codec->output.start;
}

static inline const uint8_t *codec_output(const struct codec *codec)
{
    return codec->output.bytes + codec->output.start;
}

/* Drops the first `len` bytes of the output. */
void codec_sent(struct codec *codec, size_t len);

#endif
