/*
 * Verve: RPC over RDMA verbs.
 *
 * Errors. A function that returns int gives a negative errno on failure; one that returns a
 * pointer gives NULL. verve_errmsg() then names the cause and the cure.
 *
 * Threads. An endpoint belongs to the thread that opened it, until verve_start. Other threads, and
 * a forked child, get -EPERM, except from functions marked "Any thread". Handlers and callbacks run
 * on the owner, inside verve_poll, verve_wait, verve_arm, verve_invoke, verve_drain and
 * verve_close. From there ("inside the loop") those six return -EDEADLK. No C++ exception or
 * longjmp may leave a handler or callback.
 */
#ifndef VERVE_H
#define VERVE_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define VERVE_VERSION "0.1.0"

/* As a timeout: no limit. */
#define VERVE_FOREVER (-1)

typedef struct verve_config verve_config;
typedef struct verve_endpoint verve_endpoint;
typedef struct verve_session verve_session;
typedef struct verve_request verve_request;

/* ---- Diagnostics. Any thread. ---- */

/* The version of the library that is loaded. */
const char *verve_version(void);

/* Why this thread's last function failed. In a callback given an error: why that failed. */
const char *verve_errmsg(void);

enum verve_log_level {
    VERVE_LOG_ERROR,
    VERVE_LOG_WARNING,
    VERVE_LOG_INFO,
    VERVE_LOG_DEBUG,
};

/* Runs on any of the library's threads, one at a time. It must not call the library. */
typedef void verve_logger(enum verve_log_level level, const char *message, void *arg);

/* Sends the process's messages up to `level` to `logger`; NULL means standard error. The default
 * is standard error and VERVE_LOG_INFO. */
void verve_set_logger(enum verve_log_level level, verve_logger *logger, void *arg);

/* ---- Configuration: string keys, listed in verve.conf(5). The last setting wins. ---- */

verve_config *verve_config_new(void);
void verve_config_free(verve_config *config);
int verve_config_set(verve_config *config, const char *key, const char *value);

/* Writes the key's effective value as verve_config_set takes it. Returns its length, as snprintf
 * does. */
int verve_config_get(const verve_config *config, const char *key, char *value, size_t size);

/* Reads the file (NULL: $VERVE_CONFIG, else /etc/verve.conf if there is one), lays `profile` over
 * it (NULL: none), then the VERVE_<KEY> variables. On failure `config` is unchanged. */
int verve_config_load(verve_config *config, const char *path, const char *profile);

/* ---- Endpoints ---- */

/* `config` is copied. NULL means the defaults, then verve_config_load(NULL, NULL). */
int verve_open(verve_endpoint **endpoint, const verve_config *config);

/* Ends every session, runs the callback of everything unfinished, and waits for running slow
 * handlers. Sessions, unanswered requests and verve_alloc memory die with the endpoint, so other
 * threads must have stopped using it, also through the functions marked "Any thread". */
int verve_close(verve_endpoint *endpoint);

/* Accepts sessions at "host:port": a name, IPv4 or [IPv6]; an empty host is every address, and
 * port 0 picks one. Endpoints of one process that listen at one address share its sessions. */
int verve_listen(verve_endpoint *endpoint, const char *address);

/* Stops listening, has its clients send their new calls to whatever next listens there, and runs
 * the loop until every accepted request is answered and its client has confirmed that. A client
 * that does not poll is given up on after a quarter of peer_timeout. -ETIMEDOUT if time ran out
 * first; it may be called again. */
int verve_drain(verve_endpoint *endpoint, int64_t timeout_ns);

/* Runs the loop on a thread of its own. From now on any thread may use the endpoint, except to run
 * its loop; a function that is not marked "Any thread" waits for a pause between two callbacks.
 * verve_drain and verve_close run the loop on their caller. verve_attach ends the thread. */
int verve_start(verve_endpoint *endpoint);

/* The owner gives the endpoint up; then any one thread may take it. */
int verve_detach(verve_endpoint *endpoint);
int verve_attach(verve_endpoint *endpoint);

enum verve_transport {
    VERVE_TRANSPORT_NONE,
    VERVE_TRANSPORT_RC,
    VERVE_TRANSPORT_UD,
    VERVE_TRANSPORT_UDP,
    VERVE_TRANSPORT_SHM,
    VERVE_TRANSPORT_DC,
};

/* "rc", "ud", "udp", "shm", "dc" or "none". Any thread. */
const char *verve_transport_name(enum verve_transport transport);

/* Info structs grow at the end: pass sizeof as `size`. */
struct verve_endpoint_info {
    char address[64];   /* numeric "host:port" it listens at; empty if it does not */
    char device[64];    /* empty without a NIC */
    char gid[48];       /* as an IP address */
    int32_t port;       /* counts from 1 */
    int32_t gid_index;  /* -1 without a NIC */
    int32_t numa_node;  /* of the NIC, or as configured; -1 if unknown */
    uint32_t preferred; /* the enum verve_transport it would choose for a peer on another host */
    uint64_t page_size; /* bytes, of the pages behind its rings */
    uint64_t direct;    /* has bit 1 << transport for each that drives the NIC's rings itself */
};

int verve_describe(verve_endpoint *endpoint, struct verve_endpoint_info *info, size_t size);

/* ---- The loop. Submit and reply only queue; these transmit. ---- */

/* Does one bounded batch of work and never blocks. Returns the work done, 0 when idle. */
int verve_poll(verve_endpoint *endpoint);

/* Polls until there is work: spins briefly, then sleeps. Returns the work done, 0 on timeout, or
 * -EINTR after a signal. */
int verve_wait(verve_endpoint *endpoint, int64_t timeout_ns);

/* Transmits what is queued and runs no callback. Allowed inside the loop. */
int verve_flush(verve_endpoint *endpoint);

/* For another event loop: poll, arm, then sleep until this descriptor is readable. It covers
 * packets, timers, control traffic and verve_post. The endpoint owns it. */
int verve_fd(verve_endpoint *endpoint);

/* Call last before sleeping on verve_fd(). It polls once itself, and returns -EAGAIN if that found
 * work: then do not sleep, but poll again. A later submit or reply makes the descriptor readable.
 */
int verve_arm(verve_endpoint *endpoint);

typedef void verve_task(void *arg);

/* Runs `task` once inside the loop, in order of posting, at the latest in verve_close. Any thread,
 * but not a signal handler. -ESHUTDOWN from inside verve_close. */
int verve_post(verve_endpoint *endpoint, verve_task *task, void *arg);

/* ---- Memory. Any host memory works; these kinds are not copied, unless a call is sealed. ---- */

/* A registered slot, aligned to 64 bytes, in hugepages where there are any. Any thread. */
void *verve_alloc(verve_endpoint *endpoint, size_t len);
int verve_free(verve_endpoint *endpoint, void *slot);

/* Registers the pages that are there now, for every endpoint of this process on the same device,
 * until it is unregistered or the last of them closes. Nothing may be in flight from it when it is
 * unregistered. Read-only memory serves only for sending: as the place of a body it gets -EFAULT.
 * Peers get no access to it. Both may block. Any thread. */
int verve_register(verve_endpoint *endpoint, void *memory, size_t len);
int verve_unregister(verve_endpoint *endpoint, void *memory);

/* Registers memory that the CPU must never touch, such as a GPU's, for bodies. `address` is what
 * calls will name, and lies at `dmabuf_offset` in the dma-buf `dmabuf_fd`, which may then be
 * closed. With a `dmabuf_fd` of -1, it is a peer-memory pointer. `pci_address` (or NULL) is the
 * device's, as in "0000:3b:00.0", so that the nearest rails carry it. It serves this endpoint,
 * until that unregisters it or closes. Each entry of a body lies within one such range, or gets
 * -EFAULT. A call's data is never device memory. May block. Any thread. */
int verve_register_device(verve_endpoint *endpoint, void *address, size_t len, int dmabuf_fd,
                          uint64_t dmabuf_offset, const char *pci_address);

/* Copies to or from device memory, as cudaMemcpy does, and returns 0. Anything else ends the
 * session with -EIO. It runs on the loop, and must not call the library. */
typedef int verve_copier(void *to, const void *from, size_t len, void *arg);

/* Only a queue pair for bodies can reach device memory: on RC or DC, or on UD where both ends also
 * allow RC, and without sealing. Any other session uses `copier`; without one (NULL), what names
 * device memory gets -EOPNOTSUPP. Set it before the first call. */
int verve_set_copier(verve_endpoint *endpoint, verve_copier *copier, void *arg);

/* ---- Sessions ---- */

/* Returns at once, and connects in the background, again after every failure, with backoff. The
 * session takes calls from now on. `overrides` (or NULL) sets per-session keys, such as `tos`. */
int verve_connect(verve_endpoint *endpoint, const char *address, const verve_config *overrides,
                  verve_session **session);

/* The same for several servers, and the handle is used in the same way. `addresses` is a list with
 * commas or spaces. A name stands for all that it resolves to, and is resolved again every 10 s, or
 * every second while a server is down. Each call goes to the less loaded of two servers that are
 * up, and to another if it cannot have run there, all within its one timeout. The pool is up while
 * any server is, and describes itself as one that is. */
int verve_connect_pool(verve_endpoint *endpoint, const char *addresses,
                       const verve_config *overrides, verve_session **session);

/* Ends a session; its unfinished calls complete from the loop with -ECANCELED, and no further
 * request of it reaches a handler. The handle of a connected session dies here; that of an accepted
 * one as verve_watch says. Other threads may have calls in flight, but must start no more. */
int verve_disconnect(verve_session *session);

enum verve_event {
    VERVE_SESSION_UP,
    VERVE_SESSION_DOWN, /* `status` says why; with -ESHUTDOWN, calls that were taken still finish */
};

typedef void verve_watcher(verve_session *session, enum verve_event event, int status, void *arg);

/* Reports session events. An accepted session has one UP and one DOWN; its handle lasts until DOWN
 * has returned and its requests are answered. A connected one has a pair for each connection, but
 * no DOWN for its own verve_disconnect or verve_close. */
int verve_watch(verve_endpoint *endpoint, verve_watcher *watcher, void *arg);

/* The application's own pointer, at first NULL. Any thread may read it. */
void verve_session_set_user(verve_session *session, void *user);
void *verve_session_user(const verve_session *session);

/* The first URI in the peer's certificate, or else its first DNS name; "" without either. For an
 * accepted session it lasts as long as the handle, and any thread may ask. For a connected one it
 * is that of the latest connection, and lasts until the loop next runs. */
const char *verve_session_identity(const verve_session *session);

/* All but `peer` and `accepted` are 0 while the session is down. */
struct verve_session_info {
    char peer[64];        /* numeric "host:port" of the control connection, once known */
    uint32_t accepted;    /* 1 on the server's side */
    uint32_t transport;   /* enum verve_transport */
    uint32_t mtu;         /* bytes in one packet, Verve's headers included */
    uint32_t slots;       /* calls in flight; further ones queue */
    uint32_t tos;         /* the whole byte, both ways */
    uint32_t window;      /* packets in flight */
    uint64_t max_message; /* bytes of data plus body */
    uint32_t sealed;      /* 1: its calls are encrypted and authenticated */
    uint32_t rails;       /* pairs of NICs that work now; 1 without NICs */
};

/* Any thread. */
int verve_session_describe(verve_session *session, struct verve_session_info *info, size_t size);

/* ---- Calls ---- */

struct verve_call;
typedef void verve_done(struct verve_call *call);

/* Fail with -ENOTCONN, instead of waiting for the next attempt, if the last one to connect failed
 * or the connection was lost. */
#define VERVE_CALL_FAIL_FAST 1u

/* Running it twice does no harm, so a pool may try elsewhere even if it may have run. */
#define VERVE_CALL_IDEMPOTENT 2u

/* With VERVE_CALL_IDEMPOTENT and no response_body: once it has taken longer than 95% of the pool's
 * calls, send it to a second server too. The first answer counts. */
#define VERVE_CALL_HEDGE 4u

/*
 * The caller's own: zero it, fill in the first part, and reuse it freely once it has completed.
 * Until then the struct and all it points to belong to the library.
 *
 * status         cause
 * 0              the handler replied
 * -EREMOTEIO     the handler called verve_fail; see `code`, and `reply` for any text
 * -ENOSYS        the server has no such method
 * -EMSGSIZE      the request or the reply is above the session's max_message
 * -EOVERFLOW     the reply does not fit; `reply_len` and `reply_body_len` give its size
 * -ETIMEDOUT     the timeout passed; verve_errmsg() says where the call was
 * -ECANCELED     verve_cancel, verve_disconnect, verve_close, or its parent was cancelled
 * -EBUSY         the server is overloaded, and it could not have finished in time
 * -ESHUTDOWN     VERVE_CALL_FAIL_FAST, and the server is draining
 * -ENOTCONN      VERVE_CALL_FAIL_FAST, and the session is down
 * -ENOBUFS       the request stalled halfway while others waited for the server's memory
 * -ECONNRESET    the peer closed the session or died
 * -EHOSTDOWN     the peer was silent for peer_timeout
 * -EHOSTUNREACH  the peer is alive, but packets do not get through
 * -EOPNOTSUPP    a body is in device memory that the session cannot carry
 * other          the session was refused (-EACCES, -EUSERS, -EPROTONOSUPPORT) or a resource failed
 */
struct verve_call {
    uint16_t method;
    uint16_t flags;     /* VERVE_CALL_* */
    int32_t body_count; /* entries in `body` */
    const void *request;
    size_t request_len;
    const struct iovec *body; /* optional; moves only when the handler calls verve_receive */
    void *response;           /* where the reply's data goes; NULL: wherever it arrives */
    size_t response_size;
    const struct iovec *response_body; /* where the reply's body goes */
    int32_t response_body_count;
    uint32_t cancelling; /* the library's */
    int64_t timeout_ns;  /* 0: call_timeout; VERVE_FOREVER; any other negative one has passed */
    verve_done *done;
    void *arg; /* for `done`; the library ignores it */

    /* Results */
    int32_t status;
    uint16_t code;         /* the application's, with -EREMOTEIO */
    uint16_t may_have_run; /* 0: the handler did not and will not run, so a retry is safe */
    const void *reply;     /* `response`, or without one: valid until `done` returns */
    size_t reply_len;
    size_t reply_body_len;

    uint64_t reserved[16]; /* the library's */
};

/* If this returns 0, call->done runs exactly once, later, from the loop; otherwise never. By then
 * the NIC has let go of the call's buffers. Calls are unordered. -ENOBUFS past max_queued.
 * Any thread; for all but the owner, an error that depends on the session is given to `done`. */
int verve_submit(verve_session *session, struct verve_call *call);

/* Submits, runs the loop until the call completes, and returns its status or verve_submit's error;
 * `done` is not used. Without a `response`, `reply` lasts until this thread's next verve_invoke on
 * the endpoint. Any thread; all but the owner wait for the loop instead of running it, and their
 * `reply` lasts until their next verve_invoke on any endpoint. */
int verve_invoke(verve_session *session, struct verve_call *call);

/* Makes a submitted call complete soon with -ECANCELED; never runs the callback itself.
 * -EALREADY if its result is already settled. Any thread, if the struct lasts until this returns;
 * for all but the owner, another result may still come first. */
int verve_cancel(struct verve_call *call);

typedef void verve_placer(struct verve_call *call, void *arg);

/* For replies of unknown size. When a reply's body would not fit in its call's response_body,
 * `placer` runs first, from the loop, and may set response_body and its count. It sees reply_len
 * and reply_body_len, and the data at `reply` if that is under a packet; else `reply` is NULL. */
int verve_place_replies(verve_endpoint *endpoint, verve_placer *placer, void *arg);

/* These two apply to the next submission of a call that is filled in, even one that is refused.
 * Any thread. */

/* Has it carry a W3C trace context, given as the text of a traceparent header. */
int verve_set_trace(struct verve_call *call, const char *traceparent);

/* Makes it a child of a request that is yet to be answered. It carries the request's trace, unless
 * it is given one, and ends by the request's deadline. On the same endpoint, it is also cancelled
 * with the request. */
int verve_inherit(struct verve_call *call, verve_request *parent);

/* ---- Serving ---- */

/* Runs at most once for each call. `data` is aligned to 8 bytes and lasts until the handler
 * returns. `request` lasts until its one reply or failure, which may come later, and is
 * owed even after a cancel or the peer's death. */
typedef void verve_handler(verve_request *request, const void *data, size_t len, void *arg);

/* Run the handler on a worker thread, where it may block. */
#define VERVE_HANDLER_SLOW 1u

/* Sets the handler of `method`; NULL removes it. Requests that already wait for a worker still go
 * to the old slow handler, so keep its `arg` until verve_drain has succeeded, or verve_close. */
int verve_handle(verve_endpoint *endpoint, uint16_t method, verve_handler *handler, void *arg,
                 unsigned flags);

/* From the handler: returns its data at an address that lasts until the reply. May copy. */
const void *verve_keep(verve_request *request);

/* The rest of this section is for any thread, one at a time for each request. */

verve_session *verve_request_session(const verve_request *request);

/* Nanoseconds until the caller gives up: negative if it has, INT64_MAX if it has no timeout. Never
 * 0 or VERVE_FOREVER, so it suits a nested call's timeout_ns. */
int64_t verve_request_time_left(const verve_request *request);

/* Whether the reply is known to be unwanted: cancelled, timed out, or the session ended. */
int verve_request_cancelled(const verve_request *request);

typedef void verve_cancelled(verve_request *request, void *arg);

/* Has `cancelled` run once, from the loop, if that becomes so before the request is answered. It
 * may answer, unless a receive is under way or another thread has kept the request to answer it.
 * An answer from another thread waits for it to return, so hold no lock then that it takes.
 * -ECANCELED, and no callback, if it is so already. */
int verve_on_cancel(verve_request *request, verve_cancelled *cancelled, void *arg);

#define VERVE_TRACE_SIZE 56

/* Writes the call's trace context as a traceparent header; -ENOENT, and "", if it has none. */
int verve_request_trace(const verve_request *request, char traceparent[VERVE_TRACE_SIZE]);

/* Bytes in the body that the caller offers. */
size_t verve_request_body_len(const verve_request *request);

typedef void verve_received(verve_request *request, int status, void *arg);

/* Fetches the body into `place`, which must hold all of it; the array is copied. If this returns
 * 0, `received` runs once, from the loop, and until then a reply gets -EBUSY. */
int verve_receive(verve_request *request, const struct iovec *place, int count,
                  verve_received *received, void *arg);

/* The same for as much of the body, from `offset`, as `place` holds. Ranges may come in any order,
 * one at a time: ask for the next in `received`, and then work on the last while it arrives. */
int verve_receive_range(verve_request *request, size_t offset, const struct iovec *place, int count,
                        verve_received *received, void *arg);

/* Room to build the reply's data in. Pass it to verve_reply or verve_replyv to save their copy. */
void *verve_reply_slot(verve_request *request, size_t len);

/* Copies `data` and ends the request. -EMSGSIZE (above max_message) and -ENOMEM end it too, and
 * the call gets the same error. After any other error it is still open. */
int verve_reply(verve_request *request, const void *data, size_t len);

typedef void verve_released(void *arg);

/* The same, and lends `body`; the array is copied. If this returns 0, `released` (or NULL) runs
 * once, from the loop, when the body is the application's again. */
int verve_replyv(verve_request *request, const void *data, size_t len, const struct iovec *body,
                 int count, verve_released *released, void *arg);

/* Ends the request; the call gets -EREMOTEIO and `code`. */
int verve_fail(verve_request *request, uint16_t code);

/* The same with text, cut to 1024 bytes or one packet. The caller finds it in verve_errmsg(), and
 * as a string in `reply`, which lasts as it does for a call without a `response`. */
int verve_fail_with(verve_request *request, uint16_t code, const char *text);

/* ---- Observing ---- */

/* The end of a call or of a request. It grows at the end, and lasts until the observer returns. */
struct verve_observation {
    uint32_t serving; /* 1: a request, at the server */
    uint16_t method;
    uint16_t code;
    int32_t status;    /* as in verve_call; -ECANCELED for an answer that nobody waited for */
    uint32_t attempts; /* a call's; for a request, 1 if it reached its handler */
    const char *name;  /* the method's, or "" */
    const char *peer;
    const char *trace;                   /* a traceparent, or "" */
    uint64_t request_bytes, reply_bytes; /* data plus body */
    int64_t total_ns;                    /* since its submission, or its arrival */
    int64_t queued_ns;                   /* of that, before the handler; 0 for a call */
};

/* Runs on the loop, and must not call the library. */
typedef void verve_observer(const struct verve_observation *observation, void *arg);

/* From now on, counts and times every call and request by method, for verve_metrics, and shows each
 * to `observer` (or NULL). */
int verve_observe(verve_endpoint *endpoint, verve_observer *observer, void *arg);

/* For metrics and the observer: up to 63 letters, digits and any of "_./:-". It is copied. */
int verve_name_method(verve_endpoint *endpoint, uint16_t method, const char *name);

/* ---- Counters: always on, never reset. Any thread. ---- */

/* New ones are added at the end. */
enum verve_counter {
    VERVE_CALLS,        /* completed, with any status */
    VERVE_CALLS_FAILED, /* of those, with an error */
    VERVE_REQUESTS,     /* given to a handler */
    VERVE_BYTES_SENT,   /* in packets, headers included, and in bulk transfers */
    VERVE_BYTES_RECEIVED,
    VERVE_BYTES_COPIED, /* by the CPU, of messages larger than one packet */
    VERVE_PACKETS_SENT,
    VERVE_PACKETS_RECEIVED,
    VERVE_RETRANSMITS, /* messages, fragments and control frames sent again */
    VERVE_PROBES,      /* sent because a reply or an acknowledgement is late */
    VERVE_ECN_MARKS,   /* packets received with CE; UD can miss the first on short packets */
    VERVE_DROPS_DUPLICATE,
    VERVE_DROPS_MALFORMED,
    VERVE_DROPS_STRANGER, /* of no live session; endpoint only */
    VERVE_DROPS_EARLY,    /* fragments that overtook the RTS of their message */
    VERVE_CONNECTS,
    VERVE_DISCONNECTS,
    VERVE_REFUSALS,         /* sessions turned away; endpoint only */
    VERVE_SESSIONS,         /* gauge: sessions that are up */
    VERVE_RTT_NS,           /* gauge: smoothed round trip; for an endpoint, the largest */
    VERVE_PINNED_BYTES,     /* gauge: rings and slots; endpoint only */
    VERVE_BUFFER_BYTES,     /* gauge: held requests and copies of large replies; endpoint only */
    VERVE_DROPS_FORGED,     /* sealed packets and chunks that failed authentication */
    VERVE_REQUESTS_WAITING, /* gauge: for their turn at a handler; endpoint only */
    VERVE_REQUESTS_REFUSED, /* for overload or memory; endpoint only */
    VERVE_REQUESTS_EXPIRED, /* dropped at their deadline; endpoint only */
    VERVE_RETRIES,          /* by pools, whose every attempt counts in VERVE_CALLS */
    VERVE_HEDGES,
    VERVE_PATHS_LOST, /* times that a rail went down under a session */
    VERVE_COUNTER_COUNT
};

/* Fill values[0..count), indexed by enum verve_counter. An endpoint's include past sessions. */
int verve_counters(verve_endpoint *endpoint, uint64_t *values, size_t count);
int verve_session_counters(const verve_session *session, uint64_t *values, size_t count);

/* Also print a series for each session. */
#define VERVE_METRICS_SESSIONS 1u

/* The counters of `count` endpoints, and what verve_observe has gathered, in Prometheus's text
 * format. The caller frees the string. */
char *verve_metrics(verve_endpoint *const *endpoints, size_t count, unsigned flags);

#ifdef __cplusplus
}
#endif

#endif
