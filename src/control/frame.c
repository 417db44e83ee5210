#include "control/frame.h"

#include "control/control.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

#define ERRNO_MAX EHWPOISON

/* The fields of each type, which go on the wire in this order. */
static const struct layout {
    bool hello, channel, error;
    uint16_t data_max; /* bytes; 0: no data */
} layouts[UINT8_MAX + 1] = {
    [TCP_FRAME_HELLO] = {.hello = true, .data_max = RELEASE_MAX},
    [TCP_FRAME_REFUSE] = {.error = true, .data_max = REASON_SIZE - 1},
    [TCP_FRAME_OPEN] = {.channel = true, .data_max = ENDPOINT_NAME_SIZE - 1},
    [TCP_FRAME_MESSAGE] = {.channel = true, .data_max = CHANNEL_MESSAGE_MAX},
    [TCP_FRAME_CLOSE] = {.channel = true, .error = true, .data_max = REASON_SIZE - 1},
};

static uint8_t *put(uint8_t *at, uint64_t value, size_t size)
{
    value = htole64(value);
    return mempcpy(at, &value, size);
}

size_t tcp_frame_encode(const struct tcp_frame *frame, uint8_t *body)
{
    const struct layout *layout = &layouts[frame->type];
    uint8_t *at = put(body, frame->type, 1);
    if (layout->hello) {
        at = put(at, frame->hello.oldest, 2);
        at = put(at, frame->hello.newest, 2);
        at = put(at, frame->hello.flags, 1);
        at = put(at, (uint64_t)frame->hello.peer_timeout, 8);
    }
    if (layout->channel)
        at = put(at, frame->channel, 8);
    if (layout->error)
        at = put(at, -(uint64_t)frame->error, 2);
    if (layout->data_max) {
        size_t len = MIN(frame->len, layout->data_max);
        at = put(at, len, 2);
        if (len)
            at = mempcpy(at, frame->data, len);
    }
    return (size_t)(at - body);
}

struct reader {
    const uint8_t *at;
    size_t left;
    bool overrun;
};

static uint64_t get(struct reader *reader, size_t size)
{
    uint64_t value = 0;
    if (size > reader->left) {
        reader->overrun = true;
        return 0;
    }
    memcpy(&value, reader->at, size);
    reader->at += size;
    reader->left -= size;
    return le64toh(value);
}

bool tcp_frame_decode(struct tcp_frame *frame, const uint8_t *body, size_t len)
{
    struct reader reader = {.at = body, .left = len};
    *frame = (struct tcp_frame){.type = (uint8_t)get(&reader, 1)};
    const struct layout *layout = &layouts[frame->type];
    if (layout->hello) {
        frame->hello.oldest = (uint16_t)get(&reader, 2);
        frame->hello.newest = (uint16_t)get(&reader, 2);
        frame->hello.flags = (uint8_t)get(&reader, 1);
        frame->hello.peer_timeout = (int64_t)get(&reader, 8);
    }
    if (layout->channel)
        frame->channel = get(&reader, 8);
    if (layout->error) {
        uint64_t number = get(&reader, 2);
        bool valid = number <= ERRNO_MAX && (number || frame->type == TCP_FRAME_CLOSE);
        frame->error = valid ? -(int)number : -EPROTO;
    }
    if (layout->data_max) {
        frame->len = get(&reader, 2);
        frame->data = reader.at;
    }
    return !reader.overrun && frame->len <= reader.left && frame->len <= layout->data_max;
}

const char *tcp_frame_text(const struct tcp_frame *frame, char *text, size_t size)
{
    const uint8_t *data = frame->data;
    size_t len = MIN(frame->len, size - 1);
    for (size_t i = 0; i < len; i++)
        text[i] = (char)(data[i] >= ' ' && data[i] <= '~' ? data[i] : '?');
    text[len] = '\0';
    return text;
}
