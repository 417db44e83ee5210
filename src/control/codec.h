/* One control connection's protocol: bytes in, bytes and frames out. No socket and no clock. */
#ifndef VERVE_CONTROL_CODEC_H
#define VERVE_CONTROL_CODEC_H

#include "control/frame.h"
#include "control/tls.h"

#define CONTROL_VERSION 2

enum codec_phase {
    AWAITING_FIRST_BYTE, /* which tells TLS from the clear */
    AWAITING_TLS,
    AWAITING_MAGIC,
    AWAITING_HELLO,
    CODEC_OPEN,
};

struct codec {
    enum codec_phase phase;
    bool server;
    bool secure;                       /* it has a credential, and so takes no HELLO in the clear */
    bool seals;                        /* its calls, as the peer must too */
    bool magic_sent;                   /* the magic is queued or sent */
    uint8_t steps;                     /* of the handshake, that the peer's bytes have completed */
    struct tls *tls;                   /* NULL: in the clear */
    uint64_t last_channel;             /* the highest id opened */
    int64_t own_timeout, peer_timeout; /* ns; each side's peer_timeout */
    struct byte_queue input;           /* part of one frame */
    struct byte_queue output;
};

enum codec_event {
    CODEC_NEEDS_MORE, /* everything is consumed */
    CODEC_OPENED,     /* the handshake is done */
    CODEC_FRAME,      /* OPEN, MESSAGE, CLOSE or RETIRE, valid for this side */
    CODEC_REFUSED,    /* the frame is the server's REFUSE */
};

/* Starts in the clear. */
void codec_init(struct codec *codec, bool server, int64_t timeout);

/* Before any byte has passed. `server_name` is as for tls_new. */
int codec_use_tls(struct codec *codec, struct credentials *credentials, const char *server_name);

/* Frees the queues and the TLS connection. Harmless when repeated. */
void codec_release(struct codec *codec);

/* The client speaks first. */
int codec_send_hello(struct codec *codec);

/* Consumes bytes up to the next codec_event and returns it, or an error that ends the connection.
 * frame->data lasts until the next call, which must follow until CODEC_NEEDS_MORE. */
int codec_read(struct codec *codec, struct unread *unread, struct tcp_frame *frame);

/* Queues a frame, once the handshake is done. */
int codec_write(struct codec *codec, const struct tcp_frame *frame);

/* A server's last words, with this thread's error message. Halfway through TLS there are none. */
void codec_refuse(struct codec *codec, int error);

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
