#include "host/dcb.h"

#include "base/error.h"
#include "host/kernel.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/dcbnl.h>
#include <linux/rtnetlink.h>
#include <string.h>

/* Holds every pair of DSCP and priority, at 8 bytes each, with room to spare. */
union message {
    struct nlmsghdr header;
    char bytes[16384];
};

static struct nlmsghdr *begin(union message *message, uint16_t type, uint8_t command,
                              const char *netdev)
{
    memset(message, 0, sizeof(*message)); /* libmnl leaves padding as it finds it */
    struct nlmsghdr *header = mnl_nlmsg_put_header(message);
    header->nlmsg_type = type;
    header->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK;
    struct dcbmsg *dcb = mnl_nlmsg_put_extra_header(header, sizeof(*dcb));
    dcb->cmd = command;
    mnl_attr_put_strz(header, DCB_ATTR_IFNAME, netdev);
    return header;
}

static const struct nlattr *find(const struct nlattr *attr, const void *end, uint16_t type)
{
    for (; mnl_attr_ok(attr, (int)((const char *)end - (const char *)attr));
         attr = mnl_attr_next(attr))
        if (mnl_attr_get_type(attr) == type)
            return attr;
    return NULL;
}

static const void *end_of(const struct nlattr *attr)
{
    return (const char *)attr + attr->nla_len;
}

static const struct nlattr *find_inside(const struct nlattr *nest, uint16_t type)
{
    return nest ? find(mnl_attr_get_payload(nest), end_of(nest), type) : NULL;
}

static int refused(const char *netdev)
{
    if (errno == EOPNOTSUPP)
        return fail(-EOPNOTSUPP, "the driver of %s has no DCB", netdev);
    return fail_errno("the DCB request for %s failed", netdev);
}

/* Replaces the request with its answer, and finds the answer's attribute of `type`. */
static int exchange(union message *message, const char *netdev, uint16_t type,
                    const struct nlattr **result)
{
    ssize_t len = kernel_netlink(&message->header, message, sizeof(*message));
    if (len < 0 || mnl_cb_run(message, (size_t)len, 0, 0, NULL, NULL) == MNL_CB_ERROR)
        return refused(netdev);
    *result = find(mnl_nlmsg_get_payload_offset(&message->header, sizeof(struct dcbmsg)),
                   mnl_nlmsg_get_payload_tail(&message->header), type);
    return *result ? 0 : fail(-EPROTO, "the kernel's DCB answer for %s is empty", netdev);
}

static int get_ieee(union message *message, const char *netdev, const struct nlattr **ieee)
{
    begin(message, RTM_GETDCB, DCB_CMD_IEEE_GET, netdev);
    return exchange(message, netdev, DCB_ATTR_IEEE, ieee);
}

/* Netlink reports success even when the driver refuses: its errno is a byte in the answer. */
static int submit(union message *message, const char *netdev)
{
    const struct nlattr *verdict = NULL;
    int error = exchange(message, netdev, DCB_ATTR_IEEE, &verdict);
    if (error || !mnl_attr_get_u8(verdict))
        return error;
    errno = 256 - mnl_attr_get_u8(verdict);
    return fail_errno("the driver of %s refused the DCB setting", netdev);
}

static int get_pfc(const char *netdev, struct ieee_pfc *pfc)
{
    union message message;
    const struct nlattr *ieee = NULL;
    int error = get_ieee(&message, netdev, &ieee);
    if (error)
        return error;
    const struct nlattr *attr = find_inside(ieee, DCB_ATTR_IEEE_PFC);
    if (!attr || mnl_attr_get_payload_len(attr) < sizeof(*pfc))
        return fail(-EOPNOTSUPP, "the driver of %s has no PFC", netdev);
    memcpy(pfc, mnl_attr_get_payload(attr), sizeof(*pfc));
    return 0;
}

int dcb_get_pfc(const char *netdev, uint8_t *priorities)
{
    struct ieee_pfc pfc = {0};
    int error = get_pfc(netdev, &pfc);
    *priorities = pfc.pfc_en;
    return error;
}

int dcb_set_pfc(const char *netdev, uint8_t priorities)
{
    struct ieee_pfc pfc;
    int error = get_pfc(netdev, &pfc);
    if (error)
        return error;
    pfc.pfc_en = priorities;

    union message message;
    struct nlmsghdr *header = begin(&message, RTM_SETDCB, DCB_CMD_IEEE_SET, netdev);
    struct nlattr *ieee = mnl_attr_nest_start(header, DCB_ATTR_IEEE);
    mnl_attr_put(header, DCB_ATTR_IEEE_PFC, sizeof(pfc), &pfc);
    mnl_attr_nest_end(header, ieee);
    return submit(&message, netdev);
}

int dcb_get_dscp_map(const char *netdev, struct dscp_map *map)
{
    union message message;
    const struct nlattr *ieee = NULL;
    *map = (struct dscp_map){0};
    int error = get_ieee(&message, netdev, &ieee);
    if (error)
        return error;
    const struct nlattr *table = find_inside(ieee, DCB_ATTR_IEEE_APP_TABLE);
    if (!table)
        return fail(-EOPNOTSUPP, "the driver of %s has no DSCP table", netdev);
    for (const struct nlattr *attr = find_inside(table, DCB_ATTR_IEEE_APP); attr;
         attr = find(mnl_attr_next(attr), end_of(table), DCB_ATTR_IEEE_APP)) {
        const struct dcb_app *app = mnl_attr_get_payload(attr);
        if (mnl_attr_get_payload_len(attr) >= sizeof(*app) &&
            app->selector == IEEE_8021QAZ_APP_SEL_DSCP && app->protocol < DSCP_COUNT &&
            app->priority < PRIORITY_COUNT)
            map->priorities[app->protocol] |= 1U << app->priority;
    }
    return 0;
}

/* Sends `command` for the entries of `map` that `except` lacks, if there are any. */
static int send_entries(const char *netdev, uint8_t command, const struct dscp_map *map,
                        const struct dscp_map *except)
{
    union message message;
    struct nlmsghdr *header = begin(&message, RTM_SETDCB, command, netdev);
    struct nlattr *ieee = mnl_attr_nest_start(header, DCB_ATTR_IEEE);
    struct nlattr *table = mnl_attr_nest_start(header, DCB_ATTR_IEEE_APP_TABLE);
    for (uint16_t dscp = 0; dscp < DSCP_COUNT; dscp++) {
        for (uint8_t priority = 0; priority < PRIORITY_COUNT; priority++) {
            struct dcb_app app = {IEEE_8021QAZ_APP_SEL_DSCP, priority, dscp};
            if (map->priorities[dscp] & ~except->priorities[dscp] & (1U << priority))
                mnl_attr_put(header, DCB_ATTR_IEEE_APP, sizeof(app), &app);
        }
    }
    mnl_attr_nest_end(header, table);
    mnl_attr_nest_end(header, ieee);
    return mnl_attr_get_payload_len(table) ? submit(&message, netdev) : 0;
}

/* Adding first keeps the port on DSCP throughout. mlx5 drops a replaced entry by itself and other
 * drivers do not, hence the second look. */
int dcb_set_dscp_map(const char *netdev, const struct dscp_map *map)
{
    struct dscp_map present;
    int error = dcb_get_dscp_map(netdev, &present);
    if (!error)
        error = send_entries(netdev, DCB_CMD_IEEE_SET, map, &present);
    if (!error)
        error = dcb_get_dscp_map(netdev, &present);
    return error ? error : send_entries(netdev, DCB_CMD_IEEE_DEL, &present, map);
}

bool dcb_firmware_in_charge(const char *netdev)
{
    union message message;
    const struct nlattr *mode = NULL;
    begin(&message, RTM_GETDCB, DCB_CMD_GDCBX, netdev);
    return !exchange(&message, netdev, DCB_ATTR_DCBX, &mode) &&
           !(mnl_attr_get_u8(mode) & DCB_CAP_DCBX_HOST);
}
