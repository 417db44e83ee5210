#include "control/pki.h"
#include "control/rig.h"

/* A side, and every byte that it has said. */
struct side {
    struct codec codec;
    uint8_t said[4096];
    size_t said_len;
    struct tcp_frame frame; /* the last event's; its data is gone */
};

static struct credentials *shared_key;
static struct side client, server;

static void stop(void)
{
    codec_release(&client.codec);
    codec_release(&server.codec);
}

static void load_key(void)
{
    struct credential_settings settings = {0};
    SET_TEXT(settings.key_file, pki_write("key", "0123456789abcdef").text);
    cr_assert_eq(credentials_load(&shared_key, &settings, &(struct files_version){0}), 0);
    pki_remove();
}

static void finish(void)
{
    stop();
    credentials_release(shared_key);
}

TestSuite(codec, .init = load_key, .fini = finish);

static void start(struct credentials *key)
{
    stop();
    client = server = (struct side){0};
    codec_init(&client.codec, false, SECOND);
    codec_init(&server.codec, true, 2 * SECOND);
    if (key)
        cr_assert(!codec_use_tls(&client.codec, key, "") &&
                  !codec_use_tls(&server.codec, key, NULL));
    cr_assert_eq(codec_send_hello(&client.codec), 0);
}

/* Feeds `piece` bytes at a time. Returns the first error, or else the last event. */
static int feed(struct side *side, const void *data, size_t len, size_t piece)
{
    int last = CODEC_NEEDS_MORE;
    for (size_t at = 0; at < len; at += piece) {
        struct unread unread = {(const uint8_t *)data + at, MIN(piece, len - at)};
        struct tcp_frame frame;
        for (int event; (event = codec_read(&side->codec, &unread, &frame)); last = event) {
            if (event < 0)
                return event;
            side->frame = frame;
        }
    }
    return last;
}

/* Moves the side's output to the end of `said`, and returns it. */
static struct unread speak(struct side *side)
{
    struct unread words = {side->said + side->said_len, codec_unsent(&side->codec)};
    if (words.len)
        memcpy(side->said + side->said_len, codec_output(&side->codec), words.len);
    side->said_len += words.len;
    codec_sent(&side->codec, words.len);
    return words;
}

static int pass(struct side *from, struct side *to, size_t piece)
{
    struct unread words = speak(from);
    return feed(to, words.data, words.len, piece);
}

static void shake_hands(struct credentials *key, size_t piece)
{
    start(key);
    if (key) {
        cr_assert_eq(pass(&client, &server, piece), CODEC_NEEDS_MORE);
        cr_assert_eq(pass(&server, &client, piece), CODEC_NEEDS_MORE);
    }
    cr_assert_eq(pass(&client, &server, piece), CODEC_OPENED);
    cr_assert_eq(pass(&server, &client, piece), CODEC_OPENED);
}

static void say(struct side *side, uint8_t type, uint64_t channel)
{
    struct tcp_frame frame = {.type = type, .channel = channel, .data = "hi", .len = 2};
    cr_assert_eq(codec_write(&side->codec, &frame), 0);
}

Test(codec, codec_read__pieces_of_any_size)
{
    for (size_t piece = 1; piece < 70; piece++) {
        shake_hands(piece % 2 ? shared_key : NULL, piece);
        cr_assert_eq(client.codec.peer_timeout, 2 * SECOND);
        cr_assert_eq(server.codec.peer_timeout, SECOND);
        say(&client, TCP_FRAME_OPEN, 7);
        say(&client, TCP_FRAME_MESSAGE, 7);
        cr_assert_eq(pass(&client, &server, piece), CODEC_FRAME);
        cr_assert(server.frame.type == TCP_FRAME_MESSAGE && server.frame.channel == 7);
        cr_assert(!server.codec.input.bytes && !client.codec.output.bytes);
    }
}

Test(codec, codec_write__bytes_are_as_documented)
{
    static const char hello[] =
        "VERVE\0\x15\0\x01\x02\0\x02\0\0\0\xca\x9a\x3b\0\0\0\0\x05\0" VERVE_VERSION;
    static const char close[] = "\x0f\0\x07\x02\x01\0\0\0\0\0\0\x0d\0\x02\0no";
    shake_hands(NULL, 100);
    cr_assert_eq(client.said_len, sizeof(hello) - 1);
    cr_assert_arr_eq(client.said, hello, sizeof(hello) - 1);
    codec_write(&client.codec,
                &(struct tcp_frame){
                    .type = TCP_FRAME_CLOSE, .channel = 258, .error = -13, .data = "no", .len = 2});
    struct unread words = speak(&client);
    cr_assert_eq(words.len, sizeof(close) - 1);
    cr_assert_arr_eq(words.data, close, words.len);
}

#define FEED(side, literal) feed(side, literal, sizeof(literal) - 1, 100)

Test(codec, codec_read__later_releases_may_add_fields_and_frames)
{
    shake_hands(NULL, 100);
    cr_assert_eq(FEED(&server, "\x03\0\xeexy"), CODEC_NEEDS_MORE);
    cr_assert_eq(FEED(&server, "\x0f\0\x05\x09\0\0\0\0\0\0\0\x01\0nxyz"), CODEC_FRAME);
    cr_assert(server.frame.channel == 9 && server.frame.len == 1);
}

Test(codec, codec_read__versions_must_overlap)
{
    enum {
        OLDEST_AT = 9,
        NEWEST_AT = 11
    };
    for (uint8_t oldest = 2; oldest <= 3; oldest++) {
        start(NULL);
        speak(&client);
        client.said[OLDEST_AT] = oldest;
        client.said[NEWEST_AT] = 5;
        cr_assert_eq(feed(&server, client.said, client.said_len, 100),
                     oldest == 2 ? CODEC_OPENED : -EPROTONOSUPPORT);
    }
    EXPECT_WORDS(verve_errmsg(), "versions 3 to 5");
}

Test(codec, codec_read__wild_error_numbers_become_eproto)
{
    start(NULL);
    cr_assert_eq(FEED(&client, "VERVE\0\x05\0\x03\xff\xff\0\0"), CODEC_REFUSED);
    cr_assert_eq(client.frame.error, -EPROTO);
    start(NULL);
    cr_assert_eq(FEED(&client, "VERVE\0\x05\0\x03\0\0\0\0"), CODEC_REFUSED);
    cr_assert_eq(client.frame.error, -EPROTO);
}

Test(codec, codec_read__malformed_frames)
{
    shake_hands(NULL, 100);
    cr_assert_eq(FEED(&server, "\0\0"), -EPROTO);
    shake_hands(NULL, 100);
    cr_assert_eq(FEED(&server, "\x01\x10"), -EPROTO);
    shake_hands(NULL, 100);
    cr_assert_eq(FEED(&server, "\x02\0\x05\x01"), -EPROTO);
    shake_hands(NULL, 100);
    cr_assert_eq(FEED(&server, "\x0c\0\x05\x01\0\0\0\0\0\0\0\x02\0n"), -EPROTO);
}

Test(codec, codec_read__frames_out_of_place)
{
    static const struct {
        bool from_server;
        uint8_t type;
        uint64_t channel;
    } cases[] = {
        {false, TCP_FRAME_OPEN, 5},  {false, TCP_FRAME_OPEN, 4},   {false, TCP_FRAME_MESSAGE, 6},
        {true, TCP_FRAME_CLOSE, 6},  {true, TCP_FRAME_OPEN, 6},    {false, TCP_FRAME_RETIRE, 0},
        {false, TCP_FRAME_HELLO, 0}, {false, TCP_FRAME_REFUSE, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        shake_hands(shared_key, 100);
        say(&client, TCP_FRAME_OPEN, 5);
        cr_assert_eq(pass(&client, &server, 100), CODEC_FRAME);
        struct side *from = cases[i].from_server ? &server : &client;
        say(from, cases[i].type, cases[i].channel);
        cr_assert_eq(pass(from, from == &server ? &client : &server, 100), -EPROTO, "case %zu", i);
    }
}

Test(codec, handshake__no_channel_before_the_hello)
{
    start(NULL);
    cr_assert_eq(FEED(&server, "VERVE\0\x0b\0\x05\x01\0\0\0\0\0\0\0\0\0"), -EPROTO);
}

Test(codec, handshake__a_hello_in_the_clear_downgrades_neither_side)
{
    shake_hands(NULL, 100);
    struct side plain_client = client;
    struct side plain_server = server;
    start(shared_key);
    cr_assert_eq(feed(&server, plain_client.said, plain_client.said_len, 100), -EACCES);
    cr_assert_eq(feed(&client, plain_server.said, plain_server.said_len, 100), -EACCES);
}

Test(codec, handshake__a_recording_convinces_neither_side)
{
    shake_hands(shared_key, 100);
    struct side old_client = client;
    struct side old_server = server;
    start(shared_key);
    cr_assert_eq(feed(&server, old_client.said, old_client.said_len, 100), -EACCES);
    cr_assert_eq(feed(&client, old_server.said, old_server.said_len, 100), -EACCES);
}

Test(codec, handshake__a_key_comes_with_an_ephemeral_exchange)
{
    /* psk_key_exchange_modes, listing psk_dhe_ke alone; and after the server's version, key_share.
     */
    static const char modes[] = {0, 45, 0, 2, 1, 1};
    static const char share[] = {0, 43, 0, 2, 3, 4, 0, 51};
    shake_hands(shared_key, 100);
    cr_assert(memmem(client.said, client.said_len, modes, sizeof(modes)));
    cr_assert(memmem(server.said, server.said_len, share, sizeof(share)));
    cr_assert(!memmem(client.said, client.said_len, "VERVE", 5));
}

Test(codec, tls__altered_repeated_and_dropped_frames_fail)
{
    enum {
        RECORD_HEADER = 5
    };
    for (size_t at = RECORD_HEADER; at < RECORD_HEADER + 15 + 1 + 16; at++) {
        shake_hands(shared_key, 100);
        say(&client, TCP_FRAME_OPEN, 1);
        client.codec.output.bytes[at] ^= 1;
        cr_assert_eq(pass(&client, &server, 100), -EPROTO);
        EXPECT_WORDS(verve_errmsg(), "authentication");
    }
    shake_hands(shared_key, 100);
    say(&client, TCP_FRAME_HEARTBEAT, 0);
    struct unread words = speak(&client);
    cr_assert_eq(feed(&server, words.data, words.len, 100), CODEC_NEEDS_MORE);
    cr_assert_eq(feed(&server, words.data, words.len, 100), -EPROTO);

    shake_hands(shared_key, 100);
    say(&server, TCP_FRAME_HEARTBEAT, 0);
    speak(&server);
    say(&server, TCP_FRAME_HEARTBEAT, 0);
    cr_assert_eq(pass(&server, &client, 100), -EPROTO);
}
