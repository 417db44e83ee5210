/*
 * Each store to a doorbell page faults, and the device acts on it inside the signal handler. So it
 * sees every store in order, needs no thread, and has finished when the store returns. The signal
 * comes only from a provider or the direct path, never from inside malloc or the model.
 */
#include "fake-nic/fake.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define REX_W_MASK    0xf8
#define REX_W         0x48
#define REX_R         0x04
#define MOV_TO_MEMORY 0x89

static struct list pages = {&pages, &pages};
static struct sigaction previous;

/* Of the ModRM byte at `code` and what follows it. */
static size_t operand_size(const uint8_t *code)
{
    unsigned mode = code[0] >> 6;
    bool has_index = (code[0] & 7) == 4;
    bool no_base = mode == 0 && (code[has_index] & 7) == 5;
    return 1 + has_index + (mode == 1) + (mode == 2 || no_base ? 4 : 0);
}

/* Steps over a 64-bit store from a register, and returns its value. */
static uint64_t decode_store(greg_t *registers)
{
    static const int by_number[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                    REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                    REG_R12, REG_R13, REG_R14, REG_R15};
    const uint8_t *code = fake_pointer((uint64_t)registers[REG_RIP]);
    if ((code[0] & REX_W_MASK) != REX_W || code[1] != MOV_TO_MEMORY)
        sim_misuse("a doorbell takes only 64-bit stores, and the code at %p is %02x %02x %02x",
                   (const void *)code, code[0], code[1], code[2]);
    registers[REG_RIP] += (greg_t)(2 + operand_size(code + 2));
    return (uint64_t)registers[by_number[(code[2] >> 3 & 7) | (code[0] & REX_R) << 1]];
}

static bool store(const uint8_t *address, greg_t *registers)
{
    HOLD_FABRIC();
    list_for_each (node, &pages) {
        struct fake_page *page = container_of(node, struct fake_page, node);
        uintptr_t offset = (uintptr_t)address - (uintptr_t)page->base;
        if (offset >= FAKE_PAGE_SIZE)
            continue;
        uint64_t value = decode_store(registers);
        if (sim_check_context(page->context->model) == 0)
            page->context->driver->store(page, (uint32_t)offset, value);
        return true;
    }
    return false;
}

/* Any other fault happens again, under the handler that was there before. */
static void on_fault(int signal, siginfo_t *info, void *machine)
{
    int saved = errno;
    if (!store(info->si_addr, ((ucontext_t *)machine)->uc_mcontext.gregs))
        sigaction(signal, &previous, NULL);
    errno = saved;
}

/* The kernel kills a thread that faults with the signal blocked. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int pthread_sigmask(int how, const sigset_t *mask, sigset_t *old)
{
    sigset_t allowed;
    if (mask) {
        allowed = *mask;
        sigdelset(&allowed, SIGSEGV);
    }
    return sigprocmask(how, mask ? &allowed : NULL, old) ? errno : 0;
}

void *fake_page_map(struct fake_context *context, uint32_t id)
{
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    struct sigaction old;
    sigfillset(&action.sa_mask);
    sigaction(SIGSEGV, &action, &old);
    if (old.sa_sigaction != on_fault)
        previous = old;

    long address =
        syscall(SYS_mmap, NULL, FAKE_PAGE_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == -1)
        return MAP_FAILED;
    struct fake_page *page = sim_alloc(sizeof(*page));
    *page = (struct fake_page){.context = context, .base = fake_pointer(address), .id = id};
    list_append(pages.next, &page->node); /* first: an older page may have had this address */
    list_append(&context->pages, &page->in_context);
    return page->base;
}

/* The provider unmaps them. */
void fake_pages_forget(struct fake_context *context)
{
    list_for_each (node, &context->pages) {
        struct fake_page *page = container_of(node, struct fake_page, in_context);
        list_unlink(&page->node);
        free(page);
    }
}
