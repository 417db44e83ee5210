/* A channel holds its own pending events and the task that delivers them, so that only a message
 * needs memory, and the last event always gets through. */
#include "control/channel.h"

#include "base/error.h"

#include <endian.h>
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#define WAITING_BYTES_MAX   (16 * MIB) /* of undelivered messages, for one control */
#define WAITING_GUARANTEED  4          /* messages that a channel may have waiting regardless */
#define ENDED_UNCLOSED_MAX  4096       /* accepted channels, beyond twice max_sessions */
#define EVENTS_PER_DELIVERY 16

struct message {
    struct list link;
    size_t len;
    _Alignas(8) uint8_t data[];
};

struct channel {
    uint64_t id; /* first, so that a pointer to an id can be the tree's key */
    struct task task;
    struct list link; /* in control.channels */
    struct list messages;
    struct control *control; /* NULL once closed */
    struct tcp_connection *connection;
    void *owner;
    char *text;    /* until it is open, the endpoint's name; once ended, its own reason; or NULL */
    int16_t error; /* once ended */
    bool accepted : 1;
    bool open : 1;          /* the peer knows of it */
    bool notified_open : 1; /* `accepted` or `connected` has run */
    bool notified_silent : 1;
    bool ended : 1;
    bool ended_alone : 1; /* rather than with its connection */
    bool refused : 1;
    bool notified_ended : 1;
    bool posted : 1; /* in the task queue, or being delivered; the delivery frees it if closed */
};

_Static_assert(sizeof(struct channel) <= 104, "with its tree node, a channel takes 144 bytes");

static void deliver(struct task *task);

static int compare_ids(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a;
    uint64_t second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static struct channel *channel_at(const void *tree_node)
{
    return *(struct channel *const *)tree_node;
}

static struct channel *channel_new(struct control *control, struct tcp_connection *connection,
                                   uint64_t id)
{
    struct channel *channel = malloc(sizeof(*channel));
    if (channel)
        *channel = (struct channel){
            .id = id, .task.run = deliver, .control = control, .connection = connection};
    if (!channel || !tsearch(channel, &connection->channels, compare_ids)) {
        free(channel);
        return fail(NULL, "out of memory for a control channel");
    }
    list_init(&channel->messages);
    list_append(&control->channels, &channel->link);
    connection->references++;
    connection_channel_added(connection);
    return channel;
}

static void post(struct channel *channel)
{
    if (channel->posted)
        return;
    channel->posted = true;
    task_queue_post(channel->control->task_queue, &channel->task);
}

static void set_text(struct channel *channel, char *text)
{
    free(channel->text);
    channel->text = text;
}

/* ---- Ending ---- */

static void detach(struct channel *channel)
{
    channel->ended = true;
    channel->control->accepted -= channel->accepted;
    tdelete(channel, &channel->connection->channels, compare_ids);
    connection_channel_removed(channel->connection);
}

static void send_close(struct channel *channel, int error, const char *reason)
{
    if (error == -EMFILE || error == -ENFILE) /* the peer would take them for its own shortage */
        error = -EUSERS;
    struct tcp_frame frame = {.type = TCP_FRAME_CLOSE, .channel = channel->id, .error = error};
    if (error && reason) {
        frame.data = reason;
        frame.len = strlen(reason);
    }
    if (channel->open)
        connection_send(channel->connection, &frame);
}

/* With this thread's error message as the reason. */
static void end(struct channel *channel, int error, bool refused)
{
    channel->ended_alone = true;
    channel->error = (int16_t)error;
    channel->refused = refused;
    set_text(channel, strdup(verve_errmsg()));
    detach(channel);
    post(channel);
}

static void end_both_sides(struct channel *channel, int error)
{
    send_close(channel, error, verve_errmsg());
    end(channel, error, false);
}

void channels_end(struct tcp_connection *connection)
{
    while (connection->channels) {
        struct channel *channel = channel_at(connection->channels);
        channel->error = (int16_t)connection->error;
        channel->refused = connection->refused;
        detach(channel);
        post(channel);
    }
}

static size_t message_cost(size_t len)
{
    return sizeof(struct message) + len;
}

static void close_locked(struct channel *channel, int error, const char *reason)
{
    struct control *control = channel->control;
    if (!channel->ended) {
        send_close(channel, error, reason);
        detach(channel);
    }
    list_for_each (node, &channel->messages) {
        struct message *message = container_of(node, struct message, link);
        control->waiting_bytes -= message_cost(message->len);
        free(message);
    }
    if (--channel->connection->references == 0)
        watcher_wake(&channel->connection->watcher);
    control->accepted_unclosed -= channel->accepted;
    list_remove(&channel->link);
    set_text(channel, NULL);
    channel->control = NULL;
}

static void close_and_free(struct channel *channel, int error, const char *reason)
{
    close_locked(channel, error, reason);
    if (!channel->posted)
        free(channel);
}

/* Neither closed, nor a forked child's copy. */
static bool is_usable(const struct channel *channel)
{
    return channel->control && !control_thread_inherited(channel->control->thread);
}

void channel_close(struct channel *channel, int error, const char *reason)
{
    control_lock();
    if (is_usable(channel))
        close_and_free(channel, error, reason);
    control_unlock();
}

void channels_close(struct control *control)
{
    list_for_each (node, &control->channels)
        close_and_free(container_of(node, struct channel, link), 0, NULL);
}

/* ---- Opening ---- */

static void send_open(struct channel *channel)
{
    connection_send(channel->connection,
                    &(struct tcp_frame){.type = TCP_FRAME_OPEN,
                                        .channel = channel->id,
                                        .data = channel->text,
                                        .len = channel->text ? strlen(channel->text) : 0});
    set_text(channel, NULL);
    channel->open = true;
    post(channel);
}

static void open_in_order(const void *node, VISIT visit, int depth)
{
    (void)depth;
    if (visit == postorder || visit == leaf)
        send_open(channel_at(node));
}

void channels_open(struct tcp_connection *connection)
{
    twalk(connection->channels, open_in_order);
}

struct channel *channel_connect(struct control *control, struct tcp_connection *connection,
                                const char *endpoint_name, void *owner)
{
    char *name = *endpoint_name ? strdup(endpoint_name) : NULL;
    if (*endpoint_name && !name)
        return fail(NULL, "out of memory for a control channel");
    struct channel *channel = channel_new(control, connection, ++connection->last_id);
    if (!channel) {
        free(name);
        return NULL;
    }
    channel->owner = owner;
    channel->text = name;
    if (connection->state == CONNECTION_OPEN)
        send_open(channel);
    return channel;
}

int channel_accept(struct control *control, struct tcp_connection *connection, uint64_t id)
{
    size_t max_sessions = control->settings->max_sessions;
    if (control->accepted_unclosed >= 2 * max_sessions + ENDED_UNCLOSED_MAX)
        return fail(-EUSERS, "the server's loop is behind by more sessions than max_sessions (%zu)",
                    max_sessions);
    struct channel *channel = channel_new(control, connection, id);
    if (!channel)
        return -ENOMEM;
    channel->accepted = true;
    channel->open = true;
    control->accepted++;
    control->accepted_unclosed++;
    post(channel);
    return 0;
}

void channel_addresses(const struct channel *channel, struct sockaddr_in6 *local,
                       struct sockaddr_in6 *peer)
{
    /* No lock: they were fixed before the first event. */
    if (local)
        *local = channel->connection->local;
    if (peer)
        *peer = channel->connection->peer;
}

const char *channel_identity(const struct channel *channel)
{
    return channel->connection->identity;
}

int channel_export(struct channel *channel, const uint64_t context[2], void *secret, size_t size)
{
    const uint64_t whole[] = {htole64(channel->id), htole64(context[0]), htole64(context[1])};
    control_lock();
    struct tls *tls = channel->connection->codec.tls;
    int error = tls && tls_is_open(tls)
                    ? tls_export(tls, whole, sizeof(whole), secret, size)
                    : fail(-ECONNRESET, "lost the connection to %s", channel->connection->address);
    control_unlock();
    return error;
}

/* ---- Messages ---- */

void channel_send(struct channel *channel, const void *data, size_t len)
{
    control_lock();
    if (is_usable(channel) && !channel->ended) {
        if (!channel->open)
            end(channel, fail(-ENOTCONN, "a control message was sent before connecting"), false);
        else if (len > CHANNEL_MESSAGE_MAX)
            end_both_sides(channel, fail(-EMSGSIZE, "a control message has %zu bytes, above %d",
                                         len, CHANNEL_MESSAGE_MAX));
        else
            connection_send(channel->connection, &(struct tcp_frame){.type = TCP_FRAME_MESSAGE,
                                                                     .channel = channel->id,
                                                                     .data = data,
                                                                     .len = len});
    }
    control_unlock();
}

/* The guarantee keeps one flood from ending the channels of other peers. */
static bool has_room(const struct channel *channel, size_t len)
{
    if (channel->control->waiting_bytes + message_cost(len) <= WAITING_BYTES_MAX)
        return true;
    unsigned waiting = 0;
    list_for_each (node, &channel->messages)
        if (++waiting == WAITING_GUARANTEED)
            return false;
    return true;
}

static int queue_message(struct channel *channel, const struct tcp_frame *frame)
{
    if (!has_room(channel, frame->len))
        return fail(-ENOBUFS, "%zu MiB of control messages wait for a loop that does not take them",
                    WAITING_BYTES_MAX / MIB);
    struct message *message = malloc(message_cost(frame->len));
    if (!message)
        return fail(-ENOMEM, "out of memory for a control message");
    message->len = frame->len;
    memcpy(message->data, frame->data, frame->len);
    list_append(&channel->messages, &message->link);
    channel->control->waiting_bytes += message_cost(frame->len);
    post(channel);
    return 0;
}

void channel_receive(struct tcp_connection *connection, const struct tcp_frame *frame)
{
    const void *node = tfind(&frame->channel, &connection->channels, compare_ids);
    if (!node)
        return; /* it crossed our CLOSE */
    struct channel *channel = channel_at(node);
    char reason[REASON_SIZE];
    if (frame->type == TCP_FRAME_MESSAGE) {
        int error = queue_message(channel, frame);
        if (error)
            end_both_sides(channel, error);
    } else if (frame->error) {
        error_set("%s refused the session: %s", connection->address,
                  tcp_frame_text(frame, reason, sizeof(reason)));
        end(channel, frame->error, true);
    } else {
        end(channel, fail(-ECONNRESET, "%s closed the session", connection->address), false);
    }
}

static void post_each(const void *node, VISIT visit, int depth)
{
    (void)depth;
    if (visit == postorder || visit == leaf)
        post(channel_at(node));
}

void channels_note_silence(struct tcp_connection *connection)
{
    twalk(connection->channels, post_each);
}

/* ---- Delivery, on the endpoint's thread. Callbacks run without the lock. ---- */

static void notify_accepted(struct channel *channel)
{
    const struct control *control = channel->control;
    int error = 0;
    control_unlock();
    void *owner = control->events->accepted(control->arg, channel, &error);
    control_lock();
    channel->owner = owner;
    if (!owner && channel->control)
        close_locked(channel, error ? error : -ECONNREFUSED, verve_errmsg());
}

static void notify_connected(struct channel *channel)
{
    control_unlock();
    channel->control->events->connected(channel->owner);
    control_lock();
}

static struct message *take_message(struct list *messages)
{
    struct list *first = messages->next;
    messages->next = first->next;
    first->next->prev = messages;
    return container_of(first, struct message, link);
}

static void notify_message(struct channel *channel)
{
    struct message *message = take_message(&channel->messages);
    channel->control->waiting_bytes -= message_cost(message->len);
    control_unlock();
    channel->control->events->message(channel->owner, message->data, message->len);
    free(message);
    control_lock();
}

static void notify_silence(struct channel *channel, bool silent)
{
    int64_t silent_ns = silent ? channel->connection->codec.own_timeout / 2 : 0;
    channel->notified_silent = silent;
    control_unlock();
    channel->control->events->silence(channel->owner, silent_ns);
    control_lock();
}

static void notify_ended(struct channel *channel)
{
    const char *reason = channel->ended_alone ? channel->text : channel->connection->reason;
    int error = channel->error;
    bool refused = channel->refused;
    errno = -error;
    if (reason)
        error_set("%s", reason);
    else
        fail_errno("the session with %s ended", channel->connection->address);
    channel->notified_ended = true;
    control_unlock();
    channel->control->events->ended(channel->owner, error, refused);
    control_lock();
}

/* False if nothing is pending. */
static bool notify_next(struct channel *channel)
{
    if (!is_usable(channel) || channel->notified_ended)
        return false;
    bool silent = channel->connection->silent;
    if (channel->open && !channel->notified_open) {
        channel->notified_open = true;
        (channel->accepted ? notify_accepted : notify_connected)(channel);
    } else if (channel->notified_silent && !silent) {
        notify_silence(channel, false);
    } else if (!list_empty(&channel->messages)) {
        notify_message(channel);
    } else if (channel->ended) {
        notify_ended(channel);
    } else if (silent && !channel->notified_silent) {
        notify_silence(channel, true);
    } else {
        return false;
    }
    return true;
}

static void deliver(struct task *task)
{
    struct channel *channel = container_of(task, struct channel, task);
    control_lock();
    int count = 0;
    while (count < EVENTS_PER_DELIVERY && notify_next(channel))
        count++;
    channel->posted = false;
    if (!channel->control)
        free(channel);
    else if (count == EVENTS_PER_DELIVERY)
        post(channel);
    control_unlock();
}
