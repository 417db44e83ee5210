/*
 * One side of a control connection, against bytes from its peer. The first byte picks the options
 * below, and the second how many bytes arrive at a time.
 */
#include "control/codec.h"
#include "control/control.h"
#include "control/pki.h"

#include <stdlib.h>
#include <string.h>

enum option {
    AS_SERVER = 1,
    KEYED = 2,
    ROUNDS = 4 | 8, /* how many steps of an honest handshake come first */
    SEALED = 16,    /* the input describes frames for the peer to write, which gets past TLS */
    DAMAGED = 32,   /* the input is XORed onto what the peer was about to say */
};

#define REQUIRE(condition) ((condition) ? (void)0 : abort())

struct side {
    struct codec codec;
    bool opened, ended;
    uint64_t last_channel;
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static struct credentials *key(void)
{
    static struct credentials *loaded;
    if (!loaded) {
        struct credential_settings settings = {0};
        SET_TEXT(settings.key_file, pki_write("key", "0123456789abcdef").text);
        REQUIRE(!credentials_load(&loaded, &settings, &(struct files_version){0}));
        pki_remove();
    }
    return loaded;
}

static void check_frame(struct side *side, const struct tcp_frame *frame)
{
    char buffer[REASON_SIZE];
    for (const char *text = tcp_frame_text(frame, buffer, sizeof(buffer)); *text; text++)
        REQUIRE(*text >= ' ' && *text <= '~');
    REQUIRE(frame->len <= CHANNEL_MESSAGE_MAX && frame->error <= 0 && frame->error > -256);
    if (frame->type == TCP_FRAME_OPEN) {
        REQUIRE(side->codec.server && frame->channel > side->last_channel);
        REQUIRE(frame->len < ENDPOINT_NAME_SIZE);
        side->last_channel = frame->channel;
    }
}

static void take_event(struct side *side, int event, const struct tcp_frame *frame)
{
    if (event < 0) {
        REQUIRE(*verve_errmsg());
        side->ended = true;
    } else if (event == CODEC_OPENED) {
        REQUIRE(!side->opened && side->codec.peer_timeout > 0);
        side->opened = true;
    } else if (event == CODEC_REFUSED) {
        REQUIRE(!side->codec.server && frame->error);
        check_frame(side, frame);
        side->ended = true;
    } else {
        REQUIRE(side->opened);
        check_frame(side, frame);
    }
}

static void feed(struct side *side, const uint8_t *data, size_t len, size_t piece)
{
    for (size_t at = 0; at < len && !side->ended; at += piece) {
        struct unread unread = {data + at, MIN(piece, len - at)};
        struct tcp_frame frame;
        for (int event; !side->ended && (event = codec_read(&side->codec, &unread, &frame));)
            take_event(side, event, &frame);
        REQUIRE(side->ended || !unread.len);
        REQUIRE(side->codec.input.size <= 2 * (TCP_FRAME_LENGTH_SIZE + TCP_FRAME_MAX));
    }
}

static void pass(struct side *from, struct side *to, size_t piece)
{
    size_t len = codec_unsent(&from->codec);
    if (len)
        feed(to, codec_output(&from->codec), len, piece);
    codec_sent(&from->codec, len);
}

/* Four bytes each: type, channel, error and an eighth of the length. */
static void write_frames(struct side *peer, const uint8_t *data, size_t len)
{
    static const uint8_t filler[8 * UINT8_MAX];
    for (; len >= 4; data += 4, len -= 4)
        REQUIRE(!codec_write(&peer->codec, &(struct tcp_frame){.type = data[0],
                                                               .channel = data[1],
                                                               .error = -data[2],
                                                               .data = filler,
                                                               .len = (size_t)8 * data[3]}));
}

static void damage_next_words(struct side *side, struct side *peer, const uint8_t *data, size_t len)
{
    pass(side, peer, SIZE_MAX);
    struct byte_queue *output = &peer->codec.output;
    for (size_t i = 0; i < MIN(len, codec_unsent(&peer->codec)); i++)
        output->bytes[output->start + i] ^= data[i];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    if (len < 2)
        return 0;
    unsigned options = data[0];
    size_t piece = data[1] ? data[1] : len;
    struct side client = {0};
    struct side server = {0};
    struct side *side = options & AS_SERVER ? &server : &client;
    struct side *peer = options & AS_SERVER ? &client : &server;
    codec_init(&client.codec, false, SECOND);
    codec_init(&server.codec, true, SECOND);
    if (options & KEYED)
        REQUIRE(!codec_use_tls(&client.codec, key(), "") &&
                !codec_use_tls(&server.codec, key(), NULL));
    REQUIRE(!codec_send_hello(&client.codec));
    for (unsigned round = 0; round < (options & ROUNDS) / 4; round++) {
        pass(&client, &server, piece);
        pass(&server, &client, piece);
        REQUIRE(!client.ended && !server.ended);
    }
    if (client.opened)
        REQUIRE(
            !codec_write(&client.codec, &(struct tcp_frame){.type = TCP_FRAME_OPEN, .channel = 9}));

    if (options & SEALED && (!peer->codec.tls || tls_is_open(peer->codec.tls))) {
        write_frames(peer, data + 2, MIN(len - 2, 256));
        pass(peer, side, piece);
    } else if (options & DAMAGED) {
        damage_next_words(side, peer, data + 2, len - 2);
        pass(peer, side, piece);
    } else {
        bool was_open = side->opened;
        feed(side, data + 2, len - 2, piece);
        REQUIRE(!(options & KEYED) || side->opened == was_open); /* no proof without the key */
    }
    codec_release(&client.codec);
    codec_release(&server.codec);
    return 0;
}
