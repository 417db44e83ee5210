/* The `rails` key: a list of NAME[:PORT], PORT_INDEX or SUBNET, each with an optional @GID_INDEX.
 */
#include "base/error.h"
#include "config/values.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#define PORT_INDEX_MAX 1023
#define JOINERS        ":@/"

/* Quotation marks and brackets are how other files write a list. */
#define SEPARATORS ",;\"'[]"

static bool is_number(const char *text)
{
    return *text && !text[strspn(text, "0123456789")];
}

static bool is_address(const char *text)
{
    return strchr(text, '/') || strchr(text, ':') != strrchr(text, ':') ||
           (strchr(text, '.') && !text[strspn(text, "0123456789.")]);
}

/* Cuts off `mark` and the number after it, if they are there. */
static int take_suffix(char *text, char mark, const char *what, int min, int *value)
{
    char *suffix = strchr(text, mark);
    int64_t number;
    if (!suffix)
        return 0;
    if (count_parse(suffix + 1, min, UINT8_MAX, &number))
        return fail(-EINVAL, "the %s in '%s' must be %d to %d, as in mlx5_0:1@3", what, text, min,
                    UINT8_MAX);
    *value = (int)number;
    *suffix = '\0';
    return 0;
}

static int parse_device_or_netdev(struct nic_request *rail, char *text)
{
    int error = take_suffix(text, ':', "port", 1, &rail->port);
    if (error)
        return error;
    if (strcasecmp(text, "all") == 0 || strcasecmp(text, "none") == 0 ||
        strcasecmp(text, "auto") == 0)
        return fail(-EINVAL, "%s stands alone; the keys ib_port, gid_index and subnet narrow all",
                    text);
    bool plain = isalnum((unsigned char)*text) && strlen(text) < sizeof(rail->device);
    for (const char *letter = text; *letter; letter++)
        plain &= isgraph((unsigned char)*letter) && !strchr("*?#=^", *letter);
    if (!plain)
        return fail(-EINVAL, "'%.70s' is not the name of one device or interface; name each rail",
                    text);
    rail->by = NIC_BY_DEVICE;
    memcpy(rail->device, text, strlen(text) + 1);
    return 0;
}

static int parse_rail(struct nic_request *rail, char *text)
{
    memset(rail, 0, sizeof(*rail));
    rail->port_index = rail->gid_index = -1;
    int error = take_suffix(text, '@', "GID index", 0, &rail->gid_index);
    if (error)
        return error;
    if (is_number(text)) {
        int64_t index = 0;
        error = count_parse(text, 0, PORT_INDEX_MAX, &index);
        rail->by = NIC_BY_PORT_INDEX;
        rail->port_index = (int)index;
        return error;
    }
    if (!is_address(text))
        return parse_device_or_netdev(rail, text);
    rail->by = NIC_BY_SUBNET;
    error = ip_prefix_parse(&rail->subnet, text);
    if (!error && !rail->subnet.length)
        return fail(-EINVAL, "'%s' holds every address, so it chooses nothing; use all", text);
    return error;
}

void rail_format(const struct nic_request *rail, struct text *out)
{
    char prefix[IP_PREFIX_TEXT_SIZE];
    if (rail->by == NIC_BY_PORT_INDEX)
        text_add(out, "%d", rail->port_index);
    else if (rail->by == NIC_BY_SUBNET)
        text_add(out, "%s", ip_prefix_format(&rail->subnet, prefix));
    else
        text_add(out, "%s", rail->device);
    if (rail->port)
        text_add(out, ":%d", rail->port);
    if (rail->gid_index >= 0)
        text_add(out, "@%d", rail->gid_index);
}

static bool is_same_port(const struct nic_request *a, const struct nic_request *b)
{
    return strcmp(a->device, b->device) == 0 && a->port == b->port &&
           a->port_index == b->port_index && a->subnet.length == b->subnet.length &&
           IN6_ARE_ADDR_EQUAL(&a->subnet.address, &b->subnet.address);
}

static int add_rail(struct rail_list *list, char *text)
{
    if (list->count == RAILS_MAX)
        return fail(-EINVAL, "the list has more than %d rails", RAILS_MAX);
    struct nic_request *rail = &list->entries[list->count];
    int error = parse_rail(rail, text);
    for (uint32_t i = 0; !error && i < list->count; i++)
        if (is_same_port(&list->entries[i], rail))
            return fail(-EINVAL, "%s is in the list twice; a port is one rail", text);
    list->count++;
    return error;
}

/* Blanks separate rails too, but "mlx5_0 1" more likely means a port than a port index. */
static int add_words(struct rail_list *list, char *text)
{
    uint32_t first = list->count;
    char *rest;
    for (char *word = strtok_r(text, BLANKS, &rest); word; word = strtok_r(NULL, BLANKS, &rest)) {
        if (list->count > first && list->entries[list->count - 1].by == NIC_BY_DEVICE &&
            is_number(word))
            return fail(-EINVAL, "write a port as in %s:%s, or put a comma before a port index",
                        list->entries[list->count - 1].device, word);
        int error = add_rail(list, word);
        if (error)
            return error;
    }
    return 0;
}

/* "mlx5_0 : 1" becomes "mlx5_0:1". */
static void copy_joined(char *to, const char *from)
{
    char *start = to;
    for (; *from; from++) {
        char next = from[strspn(from, BLANKS)];
        bool beside_joiner =
            (next && strchr(JOINERS, next)) || (to > start && strchr(JOINERS, to[-1]));
        if (!strchr(BLANKS, *from) || !beside_joiner)
            *to++ = *from;
    }
    *to = '\0';
}

static int parse_rails(const struct config_key *key, const char *text, void *field)
{
    struct rail_list *list = field;
    memset(list, 0, sizeof(*list));
    list->all = strcasecmp(text, "all") == 0;
    if (list->all || strcasecmp(text, "none") == 0)
        return 0;
    if (strcasecmp(text, "auto") == 0)
        return fail(-EINVAL, "write all for every port, or none for one NIC");
    char copy[TEXT_SIZE];
    copy_joined(copy, text);
    char *rest;
    int error = 0;
    for (char *item = strtok_r(copy, SEPARATORS, &rest); item && !error;
         item = strtok_r(NULL, SEPARATORS, &rest))
        error = add_words(list, item);
    if (!error && !list->count)
        return fail(-EINVAL, "the list is empty; it takes %s", key->type->syntax);
    return error;
}

static void format_rails(const struct config_key *key, const void *field, struct text *out)
{
    (void)key;
    const struct rail_list *list = field;
    if (!list->count)
        text_add(out, list->all ? "all" : "none");
    for (uint32_t i = 0; i < list->count; i++) {
        text_add(out, "%s", i ? ", " : "");
        rail_format(&list->entries[i], out);
    }
}

struct nic_request rail_request(const struct settings *settings, uint32_t index)
{
    const struct nic_request *shared = &settings->nic;
    struct nic_request request = settings->rails.entries[index];
    request.pkey = shared->pkey;
    if (request.gid_index < 0)
        request.gid_index = shared->gid_index;
    if (!request.subnet.length)
        request.subnet = shared->subnet;
    if (!request.port)
        request.port = shared->port;
    return request;
}

bool nic_request_as_netdev(struct nic_request *request)
{
    if (request->by != NIC_BY_DEVICE || strlen(request->device) >= sizeof(request->netdev))
        return false;
    request->by = NIC_BY_NETDEV;
    memcpy(request->netdev, request->device, sizeof(request->netdev));
    request->device[0] = '\0';
    return true;
}

const struct value_type type_rails = {
    parse_rails, format_rails, NULL,
    "none, all, or a list of up to 16 such as mlx5_0, mlx5_1:1@3, eth2, 10.1.0.0/16", "#"};
