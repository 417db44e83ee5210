/* Hands each prompt's cache to the decoder, from one set of pages. It gives up on every third. */
#include "cache.h"

#include <errno.h>

static struct iovec pages[LAYERS * PAGES];

static void compute(uint64_t prompt)
{
    for (size_t page = 0; page < sizeof(pages) / sizeof(pages[0]); page++)
        for (size_t word = 0; word < PAGE_WORDS; word++)
            ((uint64_t *)pages[page].iov_base)[word] = word_of(prompt, page, word);
}

static uint64_t bytes_sent(verve_session *session)
{
    uint64_t counters[VERVE_COUNTER_COUNT];
    verve_session_counters(session, counters, VERVE_COUNTER_COUNT);
    return counters[VERVE_BYTES_SENT];
}

static void note_done(struct verve_call *call)
{
    *(int *)call->arg = 1;
}

static int hand_over(verve_endpoint *endpoint, verve_session *session, uint64_t prompt)
{
    int done = 0;
    struct verve_call call = {.method = HAND_OVER,
                              .request = &prompt,
                              .request_len = sizeof(prompt),
                              .body = pages,
                              .body_count = LAYERS * PAGES,
                              .done = note_done,
                              .arg = &done};
    uint64_t midway = bytes_sent(session) + LAYERS / 2 * PAGE_SIZE * PAGES;
    check(verve_submit(session, &call));
    while (!done) {
        verve_wait(endpoint, VERVE_FOREVER);
        if (prompt % 3 == 2 && bytes_sent(session) > midway)
            verve_cancel(&call);
    }
    return call.status;
}

int main(int argc, char **argv)
{
    verve_endpoint *endpoint;
    verve_session *session;
    if (argc != 3) {
        fputs("Usage: kv-cache-prefill ADDRESS PROMPTS\n", stderr);
        return 2;
    }
    check(verve_open(&endpoint, NULL) || verve_connect(endpoint, argv[1], NULL, &session));
    take_pages(endpoint, pages, sizeof(pages) / sizeof(pages[0]));
    uint64_t prompts = strtoull(argv[2], NULL, 10);
    unsigned verified = 0;
    for (uint64_t prompt = 0; prompt < prompts; prompt++) {
        compute(prompt); /* over the last one's pages: its call is over, so the NIC has let go */
        int status = hand_over(endpoint, session, prompt);
        check(status && status != -ECANCELED);
        verified += !status;
    }
    printf("%u transfers verified, %u cancelled\n", verified, (unsigned)prompts - verified);
    return verve_close(endpoint);
}
