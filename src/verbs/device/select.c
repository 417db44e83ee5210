#include "verbs/device/select.h"

#include "base/error.h"
#include "base/log.h"
#include "verbs/device/choose.h"

#include <errno.h>
#include <string.h>

int nic_blame_gid(const struct nic_choice *choice, int error)
{
    if (choice->gid_flaw)
        error_set("%s. GID %u %s", verve_errmsg(), choice->gid_index, choice->gid_flaw);
    return error;
}

bool nic_any_present(void)
{
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    if (!devices)
        return errno != ENOSYS; /* any other failure is for nic_select to report */
    ibv_free_device_list(devices);
    return count > 0;
}

void nic_log_fallback(void)
{
    struct text unlisted = {0};
    survey_describe_unlisted(&(struct survey){0}, SURVEY_CLASS_FOLDER, &unlisted);
    if (unlisted.len)
        log_warning("sessions use UDP, because %s", unlisted.chars);
    else
        log_info("this machine has no RDMA device, so sessions use UDP");
}

void nic_blame_unlisted(const struct survey *survey, int error)
{
    struct text unlisted = {0};
    if (error == -ENODEV)
        survey_describe_unlisted(survey, SURVEY_CLASS_FOLDER, &unlisted);
    if (unlisted.len)
        error_set("%s. Also, %s", verve_errmsg(), unlisted.chars);
}

static int select_among(const char *device, const struct nic_request *request,
                        const struct in6_addr *current, struct nic_choice *choice)
{
    struct survey survey;
    struct selection selection;
    int error = survey_take(&survey, device);
    if (!error)
        error = choose_nic(&survey, request, current, &selection);
    if (!error)
        *choice = selection.choice;
    if (!device)
        nic_blame_unlisted(&survey, error);
    survey_free(&survey);
    return error;
}

int nic_select(const struct nic_request *request, struct nic_choice *choice)
{
    /* Opening a device is slow, so the others are opened only to list them in an error. */
    if (request->by == NIC_BY_DEVICE && select_among(request->device, request, NULL, choice) == 0)
        return 0;
    int error = select_among(NULL, request, NULL, choice);
    if (!error && request->by == NIC_BY_PORT_INDEX)
        log_info("port_index %d is %s:%u", request->port_index, choice->device, choice->port);
    return error;
}

int nic_reselect(const struct nic_request *request, struct nic_choice *choice)
{
    struct nic_request same_port = *request;
    same_port.by = NIC_BY_DEVICE;
    same_port.port = choice->port;
    memcpy(same_port.device, choice->device, sizeof(same_port.device));
    return select_among(same_port.device, &same_port, &choice->gid, choice);
}
