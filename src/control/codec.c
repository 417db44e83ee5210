#include "control/codec.h"

#include "base/error.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

static const uint8_t magic[] = {'V', 'E', 'R', 'V', 'E', 0};

void codec_init(struct codec *codec, bool server, int64_t timeout)
{
    *codec = (struct codec){.server = server, .own_timeout = timeout};
}

int codec_use_tls(struct codec *codec, struct credentials *credentials, const char *server_name)
{
    codec->secure = true;
    codec->seals = seals_calls(&credentials->settings);
    codec->tls = tls_new(credentials, server_name);
    return codec->tls ? 0 : -ENOMEM;
}

static void drop_tls(struct codec *codec)
{
    tls_free(codec->tls);
    codec->tls = NULL;
}

void codec_release(struct codec *codec)
{
    byte_queue_clear(&codec->input);
    byte_queue_clear(&codec->output);
    drop_tls(codec);
}

void codec_sent(struct codec *codec, size_t len)
{
    codec->output.start += (uint32_t)len;
    if (!codec_unsent(codec))
        byte_queue_clear(&codec->output);
}

/* ---- Writing ---- */

int codec_write(struct codec *codec, const struct tcp_frame *frame)
{
    uint8_t bytes[sizeof(magic) + TCP_FRAME_LENGTH_SIZE + TCP_FRAME_MAX];
    uint8_t *length_at = codec->magic_sent ? bytes : mempcpy(bytes, magic, sizeof(magic));
    uint8_t *body = length_at + TCP_FRAME_LENGTH_SIZE;
    size_t len = tcp_frame_encode(frame, body);
    uint16_t length = htole16((uint16_t)len);
    memcpy(length_at, &length, sizeof(length));
    len += (size_t)(body - bytes);
    int error = codec->tls ? tls_write(codec->tls, &codec->output, bytes, len)
                           : byte_queue_append(&codec->output, bytes, len);
    if (error)
        return error;
    codec->magic_sent = true;
    if (frame->type == TCP_FRAME_OPEN)
        codec->last_channel = frame->channel;
    return 0;
}

void codec_refuse(struct codec *codec, int error)
{
    if (codec->tls && !tls_is_open(codec->tls)) {
        if (codec->steps)
            return;
        /* The client has heard nothing yet, and a reason serves it better than an alert. */
        byte_queue_clear(&codec->output);
        drop_tls(codec);
    }
    const char *reason = verve_errmsg();
    codec_write(codec, &(struct tcp_frame){.type = TCP_FRAME_REFUSE,
                                           .error = error,
                                           .data = reason,
                                           .len = strlen(reason)});
}

static int write_hello(struct codec *codec)
{
    struct tcp_frame hello = {
        .type = TCP_FRAME_HELLO,
        .data = VERVE_VERSION,
        .len = strlen(VERVE_VERSION),
        .hello.oldest = CONTROL_VERSION,
        .hello.newest = CONTROL_VERSION,
        .hello.flags = (codec->server ? HELLO_FROM_SERVER : 0) | (codec->seals ? HELLO_SEALS : 0),
        .hello.peer_timeout = codec->own_timeout,
    };
    return codec_write(codec, &hello);
}

int codec_send_hello(struct codec *codec)
{
    return codec->tls ? tls_handshake(codec->tls, NULL, &codec->output) : write_hello(codec);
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

static int refuse_lack_of_credential(bool server_has_one)
{
    return fail(-EACCES,
                "the %s has a key or a certificate and the %s has none; give both the same "
                "key_file, or both certificates",
                role_name(server_has_one), role_name(!server_has_one));
}

static int check_hello(const struct codec *codec, const struct tcp_frame *frame)
{
    const char *self = role_name(codec->server);
    const char *peer = role_name(!codec->server);
    if (frame->hello.oldest > CONTROL_VERSION || frame->hello.newest < CONTROL_VERSION)
        return fail(-EPROTONOSUPPORT,
                    "the %s speaks control versions %u to %u and the %s speaks %u; upgrade the "
                    "older Verve",
                    peer, frame->hello.oldest, frame->hello.newest, self, CONTROL_VERSION);
    bool from_server = frame->hello.flags & HELLO_FROM_SERVER;
    if (from_server == codec->server || frame->hello.peer_timeout <= 0)
        return violation(codec, "a malformed hello");
    if (codec->secure && !codec->tls)
        return refuse_lack_of_credential(codec->server);
    if (codec->seals != !!(frame->hello.flags & HELLO_SEALS))
        return fail(-EACCES, "the %s encrypts calls and the %s has encrypt = no; set both alike",
                    codec->seals ? self : peer, codec->seals ? peer : self);
    return 0;
}

static int take_hello(struct codec *codec, const struct tcp_frame *frame)
{
    int error = check_hello(codec, frame);
    if (!error && codec->server)
        error = write_hello(codec);
    if (error)
        return error;
    codec->peer_timeout = frame->hello.peer_timeout;
    codec->phase = CODEC_OPEN;
    codec->steps++;
    return CODEC_OPENED;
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
        return violation(codec, "a second handshake");
    default: /* a heartbeat, or a frame of a later release */
        return 0;
    }
}

static int take_frame(struct codec *codec, struct unread body, struct tcp_frame *frame)
{
    if (!tcp_frame_decode(frame, body.data, body.len))
        return violation(codec, "a malformed frame");
    if (frame->type == TCP_FRAME_REFUSE && !codec->server)
        return CODEC_REFUSED;
    if (codec->phase == CODEC_OPEN)
        return take_open_frame(codec, frame);
    if (codec->phase == AWAITING_HELLO && frame->type == TCP_FRAME_HELLO)
        return take_hello(codec, frame);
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

/* Moves up to `wanted` bytes to codec->input, and returns how many. */
static int gather(struct codec *codec, struct unread *unread, size_t wanted)
{
    uint8_t decrypted[TCP_FRAME_MAX];
    struct unread piece = {unread->data, MIN(unread->len, wanted)};
    if (codec->tls) {
        int len = tls_read(codec->tls, unread, &codec->output, decrypted, wanted);
        if (len < 0)
            return len;
        piece = (struct unread){decrypted, (size_t)len};
    } else {
        unread_skip(unread, piece.len);
    }
    int error = piece.len ? byte_queue_append(&codec->input, piece.data, piece.len) : 0;
    return error ? error : (int)piece.len;
}

/* Returns 1 with a whole unit, or 0 without. One that comes whole, in the clear, is not copied. */
static int next_unit(struct codec *codec, struct unread *unread, struct unread *unit)
{
    struct byte_queue *input = &codec->input;
    if (input->start == input->end)
        byte_queue_clear(input);
    for (;;) {
        bool in_place = !input->bytes && !codec->tls;
        *unit = input->bytes ? (struct unread){input->bytes, input->end}
                             : (struct unread){unread->data, in_place ? unread->len : 0};
        int size = unit_size(codec, *unit);
        if (size < 0)
            return size;
        if (unit->len >= (size_t)size) {
            unit->len = (size_t)size;
            if (in_place)
                unread_skip(unread, unit->len);
            else
                input->start = input->end;
            return 1;
        }
        int gathered = gather(codec, unread, MIN((size_t)size - input->end, TCP_FRAME_MAX));
        if (gathered <= 0)
            return gathered;
    }
}

/* An end with a credential reads the clear only to learn why it cannot go on. */
static int take_first_byte(struct codec *codec, uint8_t byte)
{
    bool is_tls = tls_may_begin_with(byte);
    if (is_tls && !codec->tls && codec->server)
        return refuse_lack_of_credential(false);
    if (!is_tls)
        drop_tls(codec);
    codec->phase = codec->tls ? AWAITING_TLS : AWAITING_MAGIC;
    return 0;
}

static int advance_tls(struct codec *codec, struct unread *unread)
{
    size_t unsent = codec_unsent(codec);
    int done = tls_handshake(codec->tls, unread, &codec->output);
    if (done < 0)
        return done;
    codec->steps += codec_unsent(codec) > unsent;
    if (!done)
        return 0;
    codec->phase = AWAITING_MAGIC;
    return codec->server ? 0 : write_hello(codec);
}

int codec_read(struct codec *codec, struct unread *unread, struct tcp_frame *frame)
{
    int result = 0;
    if (codec->phase == AWAITING_FIRST_BYTE && unread->len)
        result = take_first_byte(codec, *unread->data);
    if (codec->phase == AWAITING_TLS)
        result = advance_tls(codec, unread);
    while (!result && codec->phase >= AWAITING_MAGIC) {
        struct unread unit;
        result = next_unit(codec, unread, &unit);
        if (result <= 0)
            return result;
        if (codec->phase == AWAITING_MAGIC) {
            codec->phase = AWAITING_HELLO;
            result = 0;
        } else {
            unread_skip(&unit, TCP_FRAME_LENGTH_SIZE);
            result = take_frame(codec, unit, frame);
        }
    }
    return result;
}
