/* Values that name something: a path, a device, an interface or a subnet. */
#include "base/error.h"
#include "config/values.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

char *trim_blanks(char *text)
{
    text += strspn(text, BLANKS);
    size_t len = strlen(text);
    while (len && strchr(BLANKS, text[len - 1]))
        len--;
    text[len] = '\0';
    return text;
}

static int copy_text(char *field, size_t size, const char *text, size_t len)
{
    if (len >= size)
        return fail(-EINVAL, "'%.40s' has %zu characters; the limit is %zu", text, len, size - 1);
    for (size_t i = 0; i < len; i++)
        if (iscntrl((unsigned char)text[i]))
            return fail(-EINVAL, "the value has a control character at position %zu", i + 1);
    if (memchr(text, '"', len) && memchr(text, '\'', len))
        return fail(-EINVAL, "the value has both kinds of quotation mark, which no file can hold");
    memset(field, 0, size);
    memcpy(field, text, len);
    return 0;
}

static int parse_text(const struct config_key *key, const char *text, void *field)
{
    return copy_text(field, key->size, text, strlen(text));
}

static void format_text(const struct config_key *key, const void *field, struct text *out)
{
    text_add(out, "%.*s", (int)key->size, (const char *)field);
}

/* A device or interface: the first `len` characters of `text`. */
static int parse_name(const struct config_key *key, const char *text, size_t len, char *field)
{
    if (strcasecmp(text, "auto") == 0)
        return copy_text(field, key->size, "", 0);
    if (!len || strcspn(text, BLANKS "/,;") < len)
        return fail(-EINVAL, "'%s' is not one name; it takes %s", text, key->type->syntax);
    return copy_text(field, key->size, text, len);
}

static void format_name(const struct config_key *key, const void *field, struct text *out)
{
    format_text(key, *(const char *)field ? field : "auto", out);
}

static int parse_netdev(const struct config_key *key, const char *text, void *field)
{
    return parse_name(key, text, strlen(text), field);
}

static int parse_device(const struct config_key *key, const char *text, void *field)
{
    struct nic_request *nic = container_of(field, struct nic_request, device);
    size_t len = strcspn(text, ":");
    int error = parse_name(key, text, len, field);
    if (error || !text[len])
        return error;
    int64_t port;
    if (count_parse(text + len + 1, 1, UINT8_MAX, &port))
        return fail(-EINVAL, "the port in '%s' is not valid; ports count from 1, as in %s:1", text,
                    nic->device);
    nic->port = (int)port;
    return 0;
}

static int parse_subnet(const struct config_key *key, const char *text, void *field)
{
    memset(field, 0, key->size);
    if (strcasecmp(text, "auto") == 0)
        return 0;
    struct ip_prefix *subnet = field;
    int error = ip_prefix_parse(subnet, text);
    if (!error && !subnet->length)
        return fail(-EINVAL, "'%s' holds every address, so it chooses nothing; use auto", text);
    return error;
}

static void format_subnet(const struct config_key *key, const void *field, struct text *out)
{
    (void)key;
    const struct ip_prefix *subnet = field;
    char text[IP_PREFIX_TEXT_SIZE];
    text_add(out, "%s", subnet->length ? ip_prefix_format(subnet, text) : "auto");
}

const struct value_type type_text = {parse_text, format_text, NULL, "text", ""};
const struct value_type type_device = {parse_device, format_name, NULL,
                                       "auto, or a name such as mlx5_3 or mlx5_3:1", "#"};
const struct value_type type_netdev = {parse_netdev, format_name, NULL,
                                       "auto, or a name such as eth2 or eth2.100", "#"};
const struct value_type type_subnet = {parse_subnet, format_subnet, NULL,
                                       "auto, or a prefix such as 10.1.0.0/16", "#"};
