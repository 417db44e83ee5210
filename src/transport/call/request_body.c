/* Fetching a request's body into the place that the handler names. */
#include "transport/call/request.h"

#include "base/error.h"

#include <errno.h>

int request_claim_body(struct verve_request *request, size_t offset, const struct iovec *place,
                       int count)
{
    bool is_whole = offset == WHOLE_BODY;
    if (!request_is_the_applications(request) || request->answered)
        return fail(-EALREADY, "this request has already been answered");
    if (request->body_taken && is_whole)
        return fail(-EALREADY, "a request's body can be received only once, except by ranges");
    if (request->receiving)
        return fail(-EBUSY,
                    "a range is still arriving; ask for the next from its callback or later");
    if (!iov_is_valid(place, count))
        return fail(-EINVAL, "the place for the body has a bad count or no array");
    if (is_whole && iov_total(place, count) < request->body_len)
        return fail(-EOVERFLOW, "a body of %u bytes does not fit in %zu", request->body_len,
                    iov_total(place, count));
    if (!is_whole && offset > request->body_len)
        return fail(-EINVAL, "offset %zu is past the body's %u bytes", offset, request->body_len);
    int error = bulk_check_memory(&request->connection->bulk, true, place, count);
    if (error)
        return error;
    request_complicate(request);
    request->body_offset = is_whole ? 0 : (uint32_t)offset;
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
    uint32_t len = (uint32_t)MIN(iov_total(place, count), request->body_len - request->body_offset);
    if (!transfer ||
        !part_choose_range(&transfer->parts[PART_BODY], request->body_offset, len, place, count)) {
        request_unclaim_body(request);
        return fail(-ENOMEM, "out of memory to receive a body");
    }
    transfer->received = received;
    transfer->arg = arg;
    if (request->cancel_status || !len)
        request_end_body(transfer, request->cancel_status);
    else
        part_receive(&transfer->parts[PART_BODY], on_body_received);
    return 0;
}
