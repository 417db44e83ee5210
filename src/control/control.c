#include "base/error.h"
#include "control/listener.h"

#include <errno.h>
#include <stdlib.h>

int control_open(struct control **control, const struct settings *settings,
                 struct task_queue *task_queue, const struct channel_events *events, void *arg)
{
    struct control *opened = malloc(sizeof(*opened));
    if (!opened)
        return fail(-ENOMEM, "out of memory for an endpoint's control plane");
    *opened = (struct control){
        .settings = settings, .task_queue = task_queue, .events = events, .arg = arg};
    list_init(&opened->connections);
    list_init(&opened->channels);
    int error = plane_acquire(&opened->plane);
    if (error) {
        free(opened);
        return error;
    }
    error = key_load(&opened->key, settings->key_file);
    if (error) {
        control_close(opened);
        return error;
    }
    *control = opened;
    return 0;
}

void control_close(struct control *control)
{
    if (!control)
        return;
    plane_lock();
    key_wipe(&control->key);
    bool inherited = plane_inherited(control->plane);
    if (!inherited) {
        listener_leave(control);
        channels_close(control);
    }
    plane_unlock();
    if (inherited)
        return;
    plane_release(control->plane);
    free(control);
}

int control_listen(struct control *control, const char *address, char bound[ADDRESS_TEXT_SIZE])
{
    struct host_port name;
    struct address_list addresses;
    int error = address_parse(&name, address);
    if (!error)
        error = address_resolve(&name, &addresses);
    if (error)
        return error;
    plane_lock();
    if (plane_inherited(control->plane))
        error = fail(-EPERM, "a forked child cannot use its parent's endpoint; open a new one");
    else
        error = listener_join(control, &addresses, bound);
    plane_unlock();
    return error;
}

void control_stop_listening(struct control *control)
{
    plane_lock();
    if (!plane_inherited(control->plane))
        listener_leave(control);
    plane_unlock();
}

uint64_t control_refusals(const struct control *control)
{
    return control->refusals;
}
