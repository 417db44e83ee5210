/* Fetches each cache a layer at a time, with room for only two: it checks one while the next
 * arrives. */
#include "cache.h"

struct transfer {
    uint64_t prompt;
    size_t layer; /* the one that is arriving */
    struct iovec pages[2][PAGES];
    void *pools[2];
};

static verve_endpoint *endpoint;

static void on_layer(verve_request *request, int status, void *arg);

static void fetch(verve_request *request, struct transfer *transfer)
{
    check(verve_receive_range(request, transfer->layer * PAGES * PAGE_SIZE,
                              transfer->pages[transfer->layer % 2], PAGES, on_layer, transfer));
    verve_flush(endpoint); /* so that it moves while we work */
}

static void verify(const struct transfer *transfer, size_t layer)
{
    for (size_t page = 0; page < PAGES; page++) {
        const uint64_t *words = transfer->pages[layer % 2][page].iov_base;
        for (size_t word = 0; word < PAGE_WORDS; word++) {
            if (words[word] != word_of(transfer->prompt, layer * PAGES + page, word)) {
                fprintf(stderr, "layer %zu has a wrong word\n", layer);
                exit(1);
            }
        }
    }
}

static void on_layer(verve_request *request, int status, void *arg)
{
    struct transfer *transfer = arg;
    size_t arrived = transfer->layer++;
    int goes_on = !status && transfer->layer < LAYERS;
    if (goes_on)
        fetch(request, transfer);
    if (!status)
        verify(transfer, arrived);
    if (goes_on)
        return;
    verve_reply(request, NULL, 0); /* owed even after a cancel */
    for (int i = 0; i < 2; i++)
        verve_free(endpoint, transfer->pools[i]);
    free(transfer);
}

static void on_hand_over(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)arg;
    int is_whole =
        len == sizeof(uint64_t) && verve_request_body_len(request) == LAYERS * PAGE_SIZE * PAGES;
    struct transfer *transfer = is_whole ? calloc(1, sizeof(*transfer)) : NULL;
    if (!transfer) {
        verve_fail(request, 1);
        return;
    }
    transfer->prompt = *(const uint64_t *)data;
    for (int i = 0; i < 2; i++)
        transfer->pools[i] = take_pages(endpoint, transfer->pages[i], PAGES);
    fetch(request, transfer);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("Usage: kv-cache-decode ADDRESS\n", stderr);
        return 2;
    }
    check(verve_open(&endpoint, NULL) || verve_handle(endpoint, HAND_OVER, on_hand_over, NULL, 0) ||
          verve_listen(endpoint, argv[1]));
    for (;;)
        verve_wait(endpoint, VERVE_FOREVER);
}
