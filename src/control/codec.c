#include "control/codec.h"

#include "base/error.h"

#include <endian.h>
#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define MAC_SIZE 16

static const uint8_t magic[] = {'V', 'E', 'R', 'V', 'E', 0};

static void queue_clear(struct byte_queue *queue)
{
    free(queue->bytes);
    *queue = (struct byte_queue){0};
}

static int queue_append(struct byte_queue *queue, const void *data, size_t len)
{
    if (!queue->bytes || len > queue->size - queue->end) {
        size_t held = queue->end - queue->start;
        size_t size = 2 * (held + len);
        uint8_t *bytes = size <= UINT32_MAX ? malloc(size) : NULL;
        if (!bytes)
            return fail(-ENOMEM, "out of memory for a control connection's buffer");
        if (queue->bytes)
            memcpy(bytes, queue->bytes + queue->start, held);
        free(queue->bytes);
        *queue = (struct byte_queue){.bytes = bytes, .end = (uint32_t)held, .size = (uint32_t)size};
    }
    memcpy(queue->bytes + queue->end, data, len);
    queue->end += (uint32_t)len;
    return 0;
}

void codec_init(struct codec *codec, bool server, const struct auth_key *key, int64_t timeout)
{
    *codec = (struct codec){.server = server, .key = *key, .own_timeout = timeout};
}

void codec_release(struct codec *codec)
{
    queue_clear(&codec->input);
    queue_clear(&codec->output);
    key_wipe(&codec->key);
}

void codec_sent(struct codec *codec, size_t len)
{
    codec->output.start += (uint32_t)len;
    if (!codec_unsent(codec))
        queue_clear(&codec->output);
}

/* ---- Authentication ---- */

static void add_to_transcript(struct codec *codec, const uint8_t *body, size_t len)
{
    uint8_t next[KEY_SIZE];
    crypto_generichash(next, sizeof(next), body, len, codec->transcript, KEY_SIZE);
    memcpy(codec->transcript, next, sizeof(next));
}

static void derive_connection_key(struct codec *codec)
{
    struct auth_key shared = codec->key;
    crypto_generichash(codec->key.bytes, KEY_SIZE, codec->transcript, KEY_SIZE, shared.bytes,
                       KEY_SIZE);
    key_wipe(&shared);
}

static void compute_mac(const struct codec *codec, bool from_server, uint64_t sequence,
                        const uint8_t *body, size_t len, uint8_t mac[MAC_SIZE])
{
    uint8_t direction = from_server;
    sequence = htole64(sequence);
    crypto_generichash_state state;
    crypto_generichash_init(&state, codec->key.bytes, KEY_SIZE, MAC_SIZE);
    crypto_generichash_update(&state, &direction, sizeof(direction));
    crypto_generichash_update(&state, (const uint8_t *)&sequence, sizeof(sequence));
    crypto_generichash_update(&state, body, len);
    crypto_generichash_final(&state, mac, MAC_SIZE);
    sodium_memzero(&state, sizeof(state));
}

/* A refusal during the handshake has none: the two sides may have no key in common. */
static bool has_mac(const struct codec *codec, uint8_t type)
{
    return codec->key.present && (codec->phase == CODEC_OPEN ||
                                  (codec->phase == AWAITING_PROOF && type == TCP_FRAME_PROOF));
}

static int check_mac(struct codec *codec, const uint8_t *body, size_t len)
{
    uint8_t mac[MAC_SIZE];
    if (len > MAC_SIZE) {
        compute_mac(codec, !codec->server, codec->received++, body, len - MAC_SIZE, mac);
        if (crypto_verify_16(mac, body + len - MAC_SIZE) == 0)
            return 0;
    }
    if (codec->phase == AWAITING_PROOF)
        return fail(-EACCES, "the client and the server have different keys; give both the same "
                             "key_file");
    return fail(-EPROTO, "a control frame failed authentication: it was altered on the way");
}

/* ---- Writing ---- */

int codec_write(struct codec *codec, const struct tcp_frame *frame)
{
    uint8_t bytes[sizeof(magic) + TCP_FRAME_LENGTH_SIZE + TCP_FRAME_MAX];
    uint8_t *length_at = codec->magic_sent ? bytes : mempcpy(bytes, magic, sizeof(magic));
    uint8_t *body = length_at + TCP_FRAME_LENGTH_SIZE;
    size_t len = tcp_frame_encode(frame, body);
    bool authenticated = has_mac(codec, frame->type);
    if (authenticated) {
        compute_mac(codec, codec->server, codec->sent, body, len, body + len);
        len += MAC_SIZE;
    }
    uint16_t length = htole16((uint16_t)len);
    memcpy(length_at, &length, sizeof(length));
    int error = queue_append(&codec->output, bytes, (size_t)(body + len - bytes));
    if (error)
        return error;

    codec->magic_sent = true;
    codec->sent += authenticated;
    if (frame->type == TCP_FRAME_HELLO)
        add_to_transcript(codec, body, len);
    if (frame->type == TCP_FRAME_OPEN)
        codec->last_channel = frame->channel;
    return 0;
}

int codec_send_hello(struct codec *codec)
{
    uint8_t nonce[NONCE_SIZE];
    randombytes_buf(nonce, sizeof(nonce));
    struct tcp_frame hello = {
        .type = TCP_FRAME_HELLO,
        .data = nonce,
        .len = sizeof(nonce),
        .hello.oldest = CONTROL_VERSION,
        .hello.newest = CONTROL_VERSION,
        .hello.flags =
            (codec->server ? HELLO_FROM_SERVER : 0) | (codec->key.present ? HELLO_KEYED : 0),
        .hello.peer_timeout = codec->own_timeout,
    };
    return codec_write(codec, &hello);
}

/* ---- Reading ---- */

static const char *role_name(bool server)
{
    return server ? "server" : "client";
}

static int violation(const struct codec *codec, const char *what)
{
    return fail(-EPROTO, "the %s broke the control protocol with %s", role_name(!codec->server),
                what);
}

static int check_hello(const struct codec *codec, const struct tcp_frame *frame)
{
    const char *self = role_name(codec->server);
    const char *peer = role_name(!codec->server);
    if (frame->hello.oldest > CONTROL_VERSION || frame->hello.newest < CONTROL_VERSION)
        return fail(-EPROTO,
                    "the %s speaks control versions %u to %u and the %s speaks %u; upgrade the "
                    "older Verve",
                    peer, frame->hello.oldest, frame->hello.newest, self, CONTROL_VERSION);
    bool from_server = frame->hello.flags & HELLO_FROM_SERVER;
    if (from_server == codec->server || frame->hello.peer_timeout <= 0 || frame->len != NONCE_SIZE)
        return violation(codec, "a malformed hello");
    bool keyed = frame->hello.flags & HELLO_KEYED;
    if (keyed != codec->key.present)
        return fail(-EACCES, "the %s has a key and the %s has none; give both the same key_file",
                    keyed ? peer : self, keyed ? self : peer);
    return 0;
}

static int become_open(struct codec *codec)
{
    codec->phase = CODEC_OPEN;
    return CODEC_OPENED;
}

static int write_proof(struct codec *codec)
{
    return codec_write(codec, &(struct tcp_frame){.type = TCP_FRAME_PROOF});
}

static int take_hello(struct codec *codec, const struct tcp_frame *frame, struct unread body)
{
    int error = check_hello(codec, frame);
    if (error)
        return error;
    codec->peer_timeout = frame->hello.peer_timeout;
    add_to_transcript(codec, body.data, body.len);
    error = codec->server ? codec_send_hello(codec) : 0;
    if (error)
        return error;
    if (!codec->key.present)
        return become_open(codec);

    derive_connection_key(codec);
    codec->phase = AWAITING_PROOF;
    /* The client goes first, so that an unknown client gets nothing to test guesses of the key
     * against. */
    return codec->server ? 0 : write_proof(codec);
}

static int take_proof(struct codec *codec)
{
    int error = codec->server ? write_proof(codec) : 0;
    return error ? error : become_open(codec);
}

static int take_open_frame(struct codec *codec, const struct tcp_frame *frame)
{
    switch (frame->type) {
    case TCP_FRAME_OPEN:
        if (!codec->server || frame->channel <= codec->last_channel)
            return violation(codec, "a channel that it may not open");
        codec->last_channel = frame->channel;
        return CODEC_FRAME;
    case TCP_FRAME_MESSAGE:
    case TCP_FRAME_CLOSE:
        if (frame->channel > codec->last_channel)
            return violation(codec, "a channel that was never opened");
        return CODEC_FRAME;
    case TCP_FRAME_RETIRE:
        return codec->server ? violation(codec, "a server's frame") : CODEC_FRAME;
    case TCP_FRAME_REFUSE:
        return violation(codec, "a server's frame");
    case TCP_FRAME_HELLO:
    case TCP_FRAME_PROOF:
        return violation(codec, "a second handshake");
    default: /* a heartbeat, or a frame of a later release */
        return 0;
    }
}

static int take_frame(struct codec *codec, struct unread body, struct tcp_frame *frame)
{
    if (has_mac(codec, body.data[0])) {
        int error = check_mac(codec, body.data, body.len);
        if (error)
            return error;
        body.len -= MAC_SIZE;
    }
    if (!tcp_frame_decode(frame, body.data, body.len))
        return violation(codec, "a malformed frame");
    if (frame->type == TCP_FRAME_REFUSE && !codec->server)
        return CODEC_REFUSED;
    if (codec->phase == CODEC_OPEN)
        return take_open_frame(codec, frame);
    if (codec->phase == AWAITING_HELLO && frame->type == TCP_FRAME_HELLO)
        return take_hello(codec, frame, body);
    if (codec->phase == AWAITING_PROOF && frame->type == TCP_FRAME_PROOF)
        return take_proof(codec);
    return violation(codec, "a frame before the end of the handshake");
}

/* Bytes in the magic or frame that begins with `start`, as far as can be told yet. */
static int unit_size(const struct codec *codec, struct unread start)
{
    if (codec->phase == AWAITING_MAGIC) {
        if (start.len && memcmp(start.data, magic, MIN(start.len, sizeof(magic))) != 0)
            return fail(-EPROTO, "the %s does not speak Verve's protocol; check the address",
                        role_name(!codec->server));
        return sizeof(magic);
    }
    if (start.len < TCP_FRAME_LENGTH_SIZE)
        return TCP_FRAME_LENGTH_SIZE;
    int len = start.data[0] | start.data[1] << 8;
    if (len < 1 || len > TCP_FRAME_MAX)
        return violation(codec, "a frame of an impossible length");
    return TCP_FRAME_LENGTH_SIZE + len;
}

static void skip(struct unread *unread, size_t len)
{
    unread->data += len;
    unread->len -= len;
}

/* Returns 1 with a whole unit, which is copied only if it arrives in pieces; or 0 without. */
static int next_unit(struct codec *codec, struct unread *unread, struct unread *unit)
{
    struct byte_queue *input = &codec->input;
    if (input->start == input->end)
        queue_clear(input);
    for (;;) {
        *unit = input->bytes ? (struct unread){input->bytes, input->end} : *unread;
        int size = unit_size(codec, *unit);
        if (size < 0)
            return size;
        if (unit->len >= (size_t)size) {
            unit->len = (size_t)size;
            if (input->bytes)
                input->start = input->end;
            else
                skip(unread, unit->len);
            return 1;
        }
        size_t piece = MIN(unread->len, (size_t)size - input->end);
        if (!piece)
            return 0;
        int error = queue_append(input, unread->data, piece);
        if (error)
            return error;
        skip(unread, piece);
    }
}

int codec_read(struct codec *codec, struct unread *unread, struct tcp_frame *frame)
{
    for (;;) {
        struct unread unit;
        int result = next_unit(codec, unread, &unit);
        if (result <= 0)
            return result;
        if (codec->phase == AWAITING_MAGIC) {
            codec->phase = AWAITING_HELLO;
            continue;
        }
        skip(&unit, TCP_FRAME_LENGTH_SIZE);
        result = take_frame(codec, unit, frame);
        if (result)
            return result;
    }
}
