#include "link.h"

#include <errno.h>
#include <fcntl.h>
#include <libmnl/libmnl.h>
#include <limits.h>
#include <linux/rtnetlink.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

const char *sim_root(void)
{
    const char *root = getenv("SIM_ROOT");
    if (!root || strlen(root) < 2)
        abort();
    return root;
}

struct sim_link *sim_link_open(const char *netdev)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/sys/class/net/%s/sim", sim_root(), netdev);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
    if (fd < 0)
        return NULL;
    size_t size = sizeof(struct sim_link);
    if (ftruncate(fd, (off_t)size))
        abort();
    void *link = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    return link;
}

void sim_log(const char *format, ...)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/sim/log", sim_root());
    FILE *log = fopen(path, "ae");
    if (!log)
        abort();
    va_list args;
    va_start(args, format);
    vfprintf(log, format, args);
    va_end(args);
    fputc('\n', log);
    fclose(log);
}

static int set_pfc(struct sim_link *link, const char *netdev, const struct nlattr *attr)
{
    struct ieee_pfc pfc;
    if (mnl_attr_get_payload_len(attr) < sizeof(pfc))
        return ERANGE;
    memcpy(&pfc, mnl_attr_get_payload(attr), sizeof(pfc));
    if (link->pfc_errno || link->ignores_pfc || link->no_pfc)
        return link->pfc_errno;
    link->pfc.delay = pfc.delay;
    if (pfc.pfc_en == link->pfc.pfc_en)
        return 0;
    if (pfc.pfc_en && (link->rx_pause || link->tx_pause))
        sim_log("violation: PFC while paused");
    sim_log("write %s pfc %#x, and the link bounces", netdev, pfc.pfc_en);
    link->pfc.pfc_en = pfc.pfc_en;
    link->rx_pause = link->tx_pause = false;
    return 0;
}

static int set_app(struct sim_link *link, const struct dcb_app *app, bool deleting)
{
    if (app->selector != IEEE_8021QAZ_APP_SEL_DSCP || app->protocol >= 64)
        return EINVAL;
    uint8_t *entry = &link->dscp[app->protocol];
    uint8_t bit = 1U << app->priority;
    if (deleting && !(*entry & bit))
        return ENOENT;
    if (!deleting && link->other_vendor && (*entry & bit))
        return EEXIST;
    if (deleting)
        *entry &= ~bit;
    else
        *entry = link->other_vendor ? *entry | bit : bit;
    return 0;
}

static int set_table(struct sim_link *link, const char *netdev, const struct nlattr *table,
                     bool deleting)
{
    static const uint8_t empty[64];
    const struct nlattr *attr;
    int error = 0;
    sim_log("write %s dscp", netdev);
    mnl_attr_for_each_nested(attr, table)
    {
        if (!error && mnl_attr_get_type(attr) == DCB_ATTR_IEEE_APP)
            error = set_app(link, mnl_attr_get_payload(attr), deleting);
    }
    if (!memcmp(link->dscp, empty, sizeof(empty)))
        sim_log("%s trusts PCP", netdev);
    return error;
}

static int set_ieee(struct sim_link *link, const char *netdev, const struct nlattr *ieee,
                    bool deleting)
{
    const struct nlattr *attr;
    int error = 0;
    mnl_attr_for_each_nested(attr, ieee)
    {
        uint16_t type = error ? 0 : mnl_attr_get_type(attr);
        if (type == DCB_ATTR_IEEE_PFC && !deleting)
            error = set_pfc(link, netdev, attr);
        if (type == DCB_ATTR_IEEE_APP_TABLE)
            error = set_table(link, netdev, attr, deleting);
        if (type == DCB_ATTR_DCB_BUFFER)
            memcpy(&link->buffer, mnl_attr_get_payload(attr), sizeof(link->buffer));
    }
    return error;
}

static void put_ieee(struct nlmsghdr *header, const struct sim_link *link, const char *netdev)
{
    /* Port 26 over TCP, which must not be taken for DSCP 26. */
    static const struct dcb_app stranger = {IEEE_8021QAZ_APP_SEL_STREAM, 4, 26};
    mnl_attr_put_strz(header, DCB_ATTR_IFNAME, netdev);
    struct nlattr *ieee = mnl_attr_nest_start(header, DCB_ATTR_IEEE);
    if (!link->no_pfc)
        mnl_attr_put(header, DCB_ATTR_IEEE_PFC, sizeof(link->pfc), &link->pfc);
    mnl_attr_put(header, DCB_ATTR_DCB_BUFFER, sizeof(link->buffer), &link->buffer);
    struct nlattr *table = mnl_attr_nest_start(header, DCB_ATTR_IEEE_APP_TABLE);
    mnl_attr_put(header, DCB_ATTR_IEEE_APP, sizeof(stranger), &stranger);
    for (unsigned i = 0; i < 64 * 8; i++) {
        struct dcb_app app = {IEEE_8021QAZ_APP_SEL_DSCP, i % 8, i / 8};
        if (link->dscp[app.protocol] & (1U << app.priority))
            mnl_attr_put(header, DCB_ATTR_IEEE_APP, sizeof(app), &app);
    }
    mnl_attr_nest_end(header, table);
    mnl_attr_nest_end(header, ieee);
}

static size_t refuse(struct nlmsghdr *header, int error)
{
    header->nlmsg_type = NLMSG_ERROR;
    struct nlmsgerr *body = mnl_nlmsg_put_extra_header(header, sizeof(*body));
    body->error = -error;
    return header->nlmsg_len;
}

size_t sim_dcb_answer(const struct nlmsghdr *request, void *answer)
{
    const char *netdev = "";
    const struct nlattr *ieee = NULL;
    const struct nlattr *attr;
    mnl_attr_for_each(attr, request, sizeof(struct dcbmsg))
    {
        if (mnl_attr_get_type(attr) == DCB_ATTR_IFNAME)
            netdev = mnl_attr_get_str(attr);
        if (mnl_attr_get_type(attr) == DCB_ATTR_IEEE)
            ieee = attr;
    }
    struct nlmsghdr *header = mnl_nlmsg_put_header(answer);
    header->nlmsg_seq = request->nlmsg_seq;
    header->nlmsg_type = request->nlmsg_type;
    struct sim_link *link = *netdev ? sim_link_open(netdev) : NULL;
    if (!link || link->no_dcb)
        return refuse(header, link ? EOPNOTSUPP : ENODEV);

    uint8_t command = ((const struct dcbmsg *)mnl_nlmsg_get_payload(request))->cmd;
    bool writes = command == DCB_CMD_IEEE_SET || command == DCB_CMD_IEEE_DEL;
    if (writes ? !ieee || request->nlmsg_type != RTM_SETDCB
               : command != DCB_CMD_IEEE_GET && command != DCB_CMD_GDCBX)
        return refuse(header, EINVAL);
    ((struct dcbmsg *)mnl_nlmsg_put_extra_header(header, sizeof(struct dcbmsg)))->cmd = command;
    if (writes)
        mnl_attr_put_u8(header, DCB_ATTR_IEEE,
                        (uint8_t)-set_ieee(link, netdev, ieee, command == DCB_CMD_IEEE_DEL));
    else if (command == DCB_CMD_IEEE_GET)
        put_ieee(header, link, netdev);
    else
        mnl_attr_put_u8(header, DCB_ATTR_DCBX,
                        DCB_CAP_DCBX_VER_IEEE | (link->firmware_dcbx ? 0 : DCB_CAP_DCBX_HOST));
    return header->nlmsg_len;
}
