#include "verbs/device/nic.h"

#include "base/error.h"
#include "base/log.h"
#include "verbs/device/choose.h"
#include "verbs/device/hca.h"
#include "verbs/device/local_gid.h"
#include "verbs/device/watch.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static void nic_free(struct nic *nic)
{
    while (nic->gids) {
        struct local_gid *sgid = nic->gids;
        nic->gids = sgid->next;
        free(sgid);
    }
    if (nic->hca)
        hca_release(nic->hca);
    free(nic);
}

/* With a thread domain the provider takes no lock to post, and gives the queue pairs a doorbell
 * register of their own. Those run out, and then the plain domain does as well as before. */
static void open_thread_domain(struct nic *nic)
{
    struct device *device = nic->device;
    nic->pd = device->pd;
    struct ibv_td *td = ibv_alloc_td(device->context, &(struct ibv_td_init_attr){0});
    if (!td)
        return;
    struct ibv_parent_domain_init_attr attributes = {.pd = device->pd, .td = td};
    struct ibv_pd *parent = ibv_alloc_parent_domain(device->context, &attributes);
    if (!parent) {
        ibv_dealloc_td(td);
        return;
    }
    nic->thread_domain = td;
    nic->pd = parent;
}

static int attach(struct nic *nic, bool reopening)
{
    struct device *device;
    int error = device_acquire(&device, nic->hca);
    if (error)
        return error;
    nic->device = device;
    open_thread_domain(nic);
    nic->comp_vector =
        (int)(nic->hca->next_vector++ % (unsigned)MAX(device->context->num_comp_vectors, 1));

    pthread_mutex_lock(&device->nics_lock);
    watch_attach(nic);
    if (reopening)
        nic_refresh(nic);
    else
        nic_catch_up(nic);
    pthread_mutex_unlock(&device->nics_lock);
    return 0;
}

static void detach(struct nic *nic)
{
    struct device *device = nic->device;
    if (!device)
        return;
    pthread_mutex_lock(&device->nics_lock);
    watch_detach(nic);
    pthread_mutex_unlock(&device->nics_lock);
    if (nic->thread_domain) {
        ibv_dealloc_pd(nic->pd);
        ibv_dealloc_td(nic->thread_domain);
    }
    nic->thread_domain = NULL;
    nic->pd = NULL;
    nic->device = NULL;
    device_release(device);
}

static int open_chosen(struct nic **result, const struct nic_request *request,
                       const struct nic_choice *choice, bool down)
{
    struct nic *nic = calloc(1, sizeof(*nic));
    if (!nic)
        return fail(-ENOMEM, "out of memory for a port of %s", choice->device);
    nic->request = *request;
    nic->port = choice->port;
    nic->selection_failed = down;
    int error = nic_adopt_gid(nic, choice);
    if (!error)
        error = hca_acquire(&nic->hca, choice);
    if (!error)
        error = attach(nic, false);
    if (error)
        nic_free(nic);
    else
        *result = nic;
    return error;
}

int nic_open(struct nic **result, const struct nic_request *request)
{
    struct nic_choice choice;
    int error = nic_select(request, &choice);
    return error ? error : open_chosen(result, request, &choice, false);
}

static int open_rails(const struct rail *rails, int count, struct nic **nics)
{
    for (int i = 0; i < count; i++) {
        const struct nic_choice *choice = &rails[i].selection.choice;
        int error = open_chosen(&nics[i], &rails[i].request, choice, rails[i].down);
        if (error) {
            while (i--) {
                nic_close(nics[i]);
                nics[i] = NULL;
            }
            return error;
        }
        if (rails[i].down)
            log_warning("rail %s:%u is not active, and will be used once it is", choice->device,
                        choice->port);
    }
    return count;
}

int nics_open(const struct settings *settings, struct nic *nics[RAILS_MAX])
{
    if (settings->nic.by != NIC_BY_RAILS) {
        int error = nic_open(nics, &settings->nic);
        return error ? error : 1;
    }
    struct survey survey;
    struct rail rails[RAILS_MAX] = {0};
    int result = survey_take(&survey, NULL);
    if (!result)
        result = choose_rails(&survey, settings, rails);
    if (result > 0)
        result = open_rails(rails, result, nics);
    else
        nic_blame_unlisted(&survey, result);
    survey_free(&survey);
    return result;
}

int nic_reopen(struct nic *nic)
{
    if (nic->device && !nic->device->dead)
        return 0;
    detach(nic);
    int error = attach(nic, true);
    if (error)
        return error;
    if (nic->device->dead)
        return device_dead_error(nic->device);
    log_info("RDMA device %s is back", nic->hca->name);
    return 0;
}

void nic_close(struct nic *nic)
{
    if (!nic || nic->hca->process != getpid())
        return;
    detach(nic);
    nic_free(nic);
}
