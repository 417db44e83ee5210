#include "rpc/message.h"

#include "base/compiler.h"

#include <string.h>

struct field {
    uint8_t offset, size;
};

#define FIELD(member)                                                                              \
    {                                                                                              \
        offsetof(struct handshake_message, member), sizeof((struct handshake_message){0}.member)   \
    }

#define TAG_ADDRESS 10

/* By tag. Each is sent as its tag, its length and its bytes, little-endian. */
static const struct field fields[] = {
    [1] = FIELD(parameters.transports),  [2] = FIELD(parameters.flags),
    [3] = FIELD(parameters.tos),         [4] = FIELD(parameters.service_level),
    [5] = FIELD(parameters.hop_limit),   [6] = FIELD(parameters.mtu),
    [7] = FIELD(parameters.slots),       [8] = FIELD(parameters.window),
    [9] = FIELD(parameters.max_message), [TAG_ADDRESS] = FIELD(address),
    [11] = FIELD(parameters.host),       [12] = FIELD(nics),
};

_Static_assert(sizeof(struct handshake_message) + 2 * COUNT_OF(fields) <= MESSAGE_SIZE_MAX, "fits");

size_t message_encode(const struct handshake_message *message, uint8_t bytes[MESSAGE_SIZE_MAX])
{
    size_t len = 0;
    bytes[len++] = message->type;
    bytes[len++] = message->version;
    for (size_t tag = 1; tag < COUNT_OF(fields); tag++) {
        if (tag == TAG_ADDRESS && !message->has_address)
            continue;
        bytes[len++] = (uint8_t)tag;
        bytes[len++] = fields[tag].size;
        memcpy(bytes + len, (const char *)message + fields[tag].offset, fields[tag].size);
        len += fields[tag].size;
    }
    return len;
}

bool message_decode(struct handshake_message *message, const uint8_t *bytes, size_t len)
{
    if (len < 2)
        return false;
    *message = (struct handshake_message){.type = bytes[0], .version = bytes[1]};
    for (size_t at = 2; at < len && message->version == PROTOCOL_VERSION;) {
        if (len - at < 2 || len - at - 2 < bytes[at + 1])
            return false;
        uint8_t tag = bytes[at++];
        uint8_t size = bytes[at++];
        if (tag < COUNT_OF(fields) && !(tag == TAG_ADDRESS && message->has_address)) {
            if (size != fields[tag].size)
                return false;
            memcpy((char *)message + fields[tag].offset, bytes + at, size);
            message->has_address |= tag == TAG_ADDRESS;
        }
        at += size;
    }
    return true;
}
