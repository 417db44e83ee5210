/* Fetching a request's body into the place that the handler names. */
#include "transport/call/request.h"

#include "base/error.h"

#include <errno.h>

int request_claim_body(struct verve_request *request, const struct iovec *place, int count)
{
    if (!request_is_the_applications(request) || request->answered)
        return fail(-EALREADY, "this request has already been answered");
    if (request->body_taken)
        return fail(-EALREADY, "a request's body can be received only once");
    if (!iov_is_valid(place, count))
        return fail(-EINVAL, "the place for the body has a bad count or no array");
    if (iov_total(place, count) < request->body_len)
        return fail(-EOVERFLOW, "a body of %u bytes does not fit in %zu", request->body_len,
                    iov_total(place, count));
    request_complicate(request);
    request->body_taken = true;
    request->receiving = true;
    return 0;
}

void request_unclaim_body(struct verve_request *request)
{
    request->body_taken = false;
    request->receiving = false;
}

static void report_body(struct transfer *transfer)
{
    struct verve_request *request = request_of(transfer);
    if (transfer->body_status == -ECANCELED)
        error_set("the call from %s was cancelled before its body arrived",
                  transfer->bulk->path->name);
    else if (transfer->body_status)
        path_explain(transfer->bulk->path);
    request->receiving = false;
    transfer->received(request, transfer->body_status, transfer->arg);
}

void request_end_body(struct transfer *transfer, int status)
{
    transfer->body_status = status;
    transfer_settle(transfer, report_body);
}

static void on_body_received(struct part *part)
{
    request_end_body(part->transfer, 0);
}

int request_fetch_body(struct verve_request *request, const struct iovec *place, int count,
                       verve_received *received, void *arg)
{
    struct transfer *transfer = request_transfer(request);
    if (!transfer || !iov_iter_copy(&transfer->parts[PART_BODY].memory, place, count)) {
        request_unclaim_body(request);
        return fail(-ENOMEM, "out of memory to receive a body");
    }
    transfer->received = received;
    transfer->arg = arg;
    if (request->cancel_status || !request->body_len)
        request_end_body(transfer, request->cancel_status);
    else
        part_receive(&transfer->parts[PART_BODY], on_body_received);
    return 0;
}
