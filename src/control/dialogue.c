#include "control/dialogue.h"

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

void dialogue_init(struct dialogue *dialogue, bool server, const struct key *key, int64_t timeout)
{
    *dialogue = (struct dialogue){.server = server, .key = *key, .own_timeout = timeout};
}

void dialogue_release(struct dialogue *dialogue)
{
    queue_clear(&dialogue->input);
    queue_clear(&dialogue->output);
    key_wipe(&dialogue->key);
}

void dialogue_sent(struct dialogue *dialogue, size_t len)
{
    dialogue->output.start += (uint32_t)len;
    if (!dialogue_unsent(dialogue))
        queue_clear(&dialogue->output);
}

/* ---- Authentication ---- */

static void add_to_transcript(struct dialogue *dialogue, const uint8_t *body, size_t len)
{
    uint8_t next[KEY_SIZE];
    crypto_generichash(next, sizeof(next), body, len, dialogue->transcript, KEY_SIZE);
    memcpy(dialogue->transcript, next, sizeof(next));
}

static void derive_connection_key(struct dialogue *dialogue)
{
    struct key shared = dialogue->key;
    crypto_generichash(dialogue->key.bytes, KEY_SIZE, dialogue->transcript, KEY_SIZE, shared.bytes,
                       KEY_SIZE);
    key_wipe(&shared);
}

static void compute_mac(const struct dialogue *dialogue, bool from_server, uint64_t sequence,
                        const uint8_t *body, size_t len, uint8_t mac[MAC_SIZE])
{
    uint8_t direction = from_server;
    sequence = htole64(sequence);
    crypto_generichash_state state;
    crypto_generichash_init(&state, dialogue->key.bytes, KEY_SIZE, MAC_SIZE);
    crypto_generichash_update(&state, &direction, sizeof(direction));
    crypto_generichash_update(&state, (const uint8_t *)&sequence, sizeof(sequence));
    crypto_generichash_update(&state, body, len);
    crypto_generichash_final(&state, mac, MAC_SIZE);
    sodium_memzero(&state, sizeof(state));
}

/* A refusal during the handshake has none: the two sides may have no key in common. */
static bool has_mac(const struct dialogue *dialogue, uint8_t type)
{
    return dialogue->key.present && (dialogue->phase == DIALOGUE_OPEN ||
                                     (dialogue->phase == AWAITING_PROOF && type == FRAME_PROOF));
}

static int check_mac(struct dialogue *dialogue, const uint8_t *body, size_t len)
{
    uint8_t mac[MAC_SIZE];
    if (len > MAC_SIZE) {
        compute_mac(dialogue, !dialogue->server, dialogue->received++, body, len - MAC_SIZE, mac);
        if (crypto_verify_16(mac, body + len - MAC_SIZE) == 0)
            return 0;
    }
    if (dialogue->phase == AWAITING_PROOF)
        return fail(-EACCES, "the client and the server have different keys; give both the same "
                             "key_file");
    return fail(-EPROTO, "a control frame failed authentication: it was altered on the way");
}

/* ---- Writing ---- */

int dialogue_write(struct dialogue *dialogue, const struct frame *frame)
{
    uint8_t bytes[sizeof(magic) + FRAME_LENGTH_SIZE + FRAME_MAX];
    uint8_t *length_at = dialogue->spoke ? bytes : mempcpy(bytes, magic, sizeof(magic));
    uint8_t *body = length_at + FRAME_LENGTH_SIZE;
    size_t len = frame_encode(frame, body);
    bool authenticated = has_mac(dialogue, frame->type);
    if (authenticated) {
        compute_mac(dialogue, dialogue->server, dialogue->sent, body, len, body + len);
        len += MAC_SIZE;
    }
    uint16_t length = htole16((uint16_t)len);
    memcpy(length_at, &length, sizeof(length));
    int error = queue_append(&dialogue->output, bytes, (size_t)(body + len - bytes));
    if (error)
        return error;

    dialogue->spoke = true;
    dialogue->sent += authenticated;
    if (frame->type == FRAME_HELLO)
        add_to_transcript(dialogue, body, len);
    if (frame->type == FRAME_OPEN)
        dialogue->last_channel = frame->channel;
    return 0;
}

int dialogue_greet(struct dialogue *dialogue)
{
    uint8_t nonce[NONCE_SIZE];
    randombytes_buf(nonce, sizeof(nonce));
    struct frame hello = {
        .type = FRAME_HELLO,
        .data = nonce,
        .len = sizeof(nonce),
        .hello.oldest = CONTROL_VERSION,
        .hello.newest = CONTROL_VERSION,
        .hello.flags =
            (dialogue->server ? HELLO_FROM_SERVER : 0) | (dialogue->key.present ? HELLO_KEYED : 0),
        .hello.peer_timeout = dialogue->own_timeout,
    };
    return dialogue_write(dialogue, &hello);
}

/* ---- Reading ---- */

static const char *role_name(bool server)
{
    return server ? "server" : "client";
}

static int violation(const struct dialogue *dialogue, const char *what)
{
    return fail(-EPROTO, "the %s broke the control protocol with %s", role_name(!dialogue->server),
                what);
}

static int check_hello(const struct dialogue *dialogue, const struct frame *frame)
{
    const char *self = role_name(dialogue->server);
    const char *peer = role_name(!dialogue->server);
    if (frame->hello.oldest > CONTROL_VERSION || frame->hello.newest < CONTROL_VERSION)
        return fail(-EPROTO,
                    "the %s speaks control versions %u to %u and the %s speaks %u; upgrade the "
                    "older Verve",
                    peer, frame->hello.oldest, frame->hello.newest, self, CONTROL_VERSION);
    bool from_server = frame->hello.flags & HELLO_FROM_SERVER;
    if (from_server == dialogue->server || frame->hello.peer_timeout <= 0 ||
        frame->len != NONCE_SIZE)
        return violation(dialogue, "a malformed hello");
    bool keyed = frame->hello.flags & HELLO_KEYED;
    if (keyed != dialogue->key.present)
        return fail(-EACCES, "the %s has a key and the %s has none; give both the same key_file",
                    keyed ? peer : self, keyed ? self : peer);
    return 0;
}

static int become_open(struct dialogue *dialogue)
{
    dialogue->phase = DIALOGUE_OPEN;
    return DIALOGUE_OPENED;
}

static int write_proof(struct dialogue *dialogue)
{
    return dialogue_write(dialogue, &(struct frame){.type = FRAME_PROOF});
}

static int take_hello(struct dialogue *dialogue, const struct frame *frame, struct unread body)
{
    int error = check_hello(dialogue, frame);
    if (error)
        return error;
    dialogue->peer_timeout = frame->hello.peer_timeout;
    add_to_transcript(dialogue, body.data, body.len);
    error = dialogue->server ? dialogue_greet(dialogue) : 0;
    if (error)
        return error;
    if (!dialogue->key.present)
        return become_open(dialogue);

    derive_connection_key(dialogue);
    dialogue->phase = AWAITING_PROOF;
    /* The client goes first, so that a stranger gets nothing to test guesses of the key against. */
    return dialogue->server ? 0 : write_proof(dialogue);
}

static int take_proof(struct dialogue *dialogue)
{
    int error = dialogue->server ? write_proof(dialogue) : 0;
    return error ? error : become_open(dialogue);
}

static int take_open_frame(struct dialogue *dialogue, const struct frame *frame)
{
    switch (frame->type) {
    case FRAME_OPEN:
        if (!dialogue->server || frame->channel <= dialogue->last_channel)
            return violation(dialogue, "a channel that it may not open");
        dialogue->last_channel = frame->channel;
        return DIALOGUE_FRAME;
    case FRAME_MESSAGE:
    case FRAME_CLOSE:
        if (frame->channel > dialogue->last_channel)
            return violation(dialogue, "a channel that was never opened");
        return DIALOGUE_FRAME;
    case FRAME_RETIRE:
        return dialogue->server ? violation(dialogue, "a server's frame") : DIALOGUE_FRAME;
    case FRAME_REFUSE:
        return violation(dialogue, "a server's frame");
    case FRAME_HELLO:
    case FRAME_PROOF:
        return violation(dialogue, "a second handshake");
    default: /* a heartbeat, or a frame of a later release */
        return 0;
    }
}

static int take_frame(struct dialogue *dialogue, struct unread body, struct frame *frame)
{
    if (has_mac(dialogue, body.data[0])) {
        int error = check_mac(dialogue, body.data, body.len);
        if (error)
            return error;
        body.len -= MAC_SIZE;
    }
    if (!frame_decode(frame, body.data, body.len))
        return violation(dialogue, "a malformed frame");
    if (frame->type == FRAME_REFUSE && !dialogue->server)
        return DIALOGUE_REFUSED;
    if (dialogue->phase == DIALOGUE_OPEN)
        return take_open_frame(dialogue, frame);
    if (dialogue->phase == AWAITING_HELLO && frame->type == FRAME_HELLO)
        return take_hello(dialogue, frame, body);
    if (dialogue->phase == AWAITING_PROOF && frame->type == FRAME_PROOF)
        return take_proof(dialogue);
    return violation(dialogue, "a frame before the end of the handshake");
}

/* Bytes in the magic or frame that begins with `start`, as far as can be told yet. */
static int unit_size(const struct dialogue *dialogue, struct unread start)
{
    if (dialogue->phase == AWAITING_MAGIC) {
        if (start.len && memcmp(start.data, magic, MIN(start.len, sizeof(magic))) != 0)
            return fail(-EPROTO, "the %s does not speak Verve's protocol; check the address",
                        role_name(!dialogue->server));
        return sizeof(magic);
    }
    if (start.len < FRAME_LENGTH_SIZE)
        return FRAME_LENGTH_SIZE;
    int len = start.data[0] | start.data[1] << 8;
    if (len < 1 || len > FRAME_MAX)
        return violation(dialogue, "a frame of an impossible length");
    return FRAME_LENGTH_SIZE + len;
}

static void skip(struct unread *unread, size_t len)
{
    unread->data += len;
    unread->len -= len;
}

/* Returns 1 with a whole unit, which is copied only if it arrives in pieces; or 0 without. */
static int next_unit(struct dialogue *dialogue, struct unread *unread, struct unread *unit)
{
    struct byte_queue *input = &dialogue->input;
    if (input->start == input->end)
        queue_clear(input);
    for (;;) {
        *unit = input->bytes ? (struct unread){input->bytes, input->end} : *unread;
        int size = unit_size(dialogue, *unit);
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

int dialogue_read(struct dialogue *dialogue, struct unread *unread, struct frame *frame)
{
    for (;;) {
        struct unread unit;
        int result = next_unit(dialogue, unread, &unit);
        if (result <= 0)
            return result;
        if (dialogue->phase == AWAITING_MAGIC) {
            dialogue->phase = AWAITING_HELLO;
            continue;
        }
        skip(&unit, FRAME_LENGTH_SIZE);
        result = take_frame(dialogue, unit, frame);
        if (result)
            return result;
    }
}
