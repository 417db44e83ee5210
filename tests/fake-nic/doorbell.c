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

#define REX_MASK         0xf0
#define REX              0x40
#define REX_W            0x08
#define REX_R            0x04
#define MOV_TO_MEMORY    0x89
#define VEX_SHORT        0xc5
#define VEX_LONG         0xc4
#define VEX_NOT_R        0x80
#define VEX_256_BITS     0x04
#define MOVAPS_TO_MEMORY 0x29

/* In the XSAVE area of a signal's frame. */
#define XSAVE_IN_USE     512
#define XSAVE_YMM_BIT    4
#define XSAVE_YMM_UPPERS 576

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

static void read_ymm(const mcontext_t *machine, size_t number, uint64_t words[4])
{
    const uint8_t *area = (const uint8_t *)machine->fpregs;
    memcpy(words, &machine->fpregs->_xmm[number], 16);
    memset(words + 2, 0, 16);
    if (area[XSAVE_IN_USE] & XSAVE_YMM_BIT)
        memcpy(words + 2, area + XSAVE_YMM_UPPERS + 16 * number, 16);
}

/* Steps over a 64-bit mov or a 256-bit vmovaps, from a register. Returns how many words it stores.
 */
static size_t decode_store(mcontext_t *machine, uint64_t words[4])
{
    greg_t *registers = machine->gregs;
    static const int by_number[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                    REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                    REG_R12, REG_R13, REG_R14, REG_R15};
    const uint8_t *code = fake_pointer((uint64_t)registers[REG_RIP]);
    bool is_vector = code[0] == VEX_SHORT || code[0] == VEX_LONG;
    const uint8_t *opcode = code + 1 + is_vector + (code[0] == VEX_LONG);
    if (is_vector ? *opcode != MOVAPS_TO_MEMORY || !(opcode[-1] & VEX_256_BITS)
                  : *opcode != MOV_TO_MEMORY || (code[0] & (REX_MASK | REX_W)) != (REX | REX_W))
        sim_misuse("a doorbell takes no such store: the code at %p is %02x %02x %02x",
                   (const void *)code, code[0], code[1], code[2]);
    bool is_high = is_vector ? !(code[1] & VEX_NOT_R) : code[0] & REX_R;
    unsigned source = (opcode[1] >> 3 & 7) | is_high << 3;
    registers[REG_RIP] = (greg_t)(opcode + 1 + operand_size(opcode + 1));
    if (is_vector)
        read_ymm(machine, source, words);
    else
        words[0] = (uint64_t)registers[by_number[source]];
    return is_vector ? 4 : 1;
}

static bool store(const uint8_t *address, mcontext_t *machine)
{
    HOLD_FABRIC();
    list_for_each (node, &pages) {
        struct fake_page *page = container_of(node, struct fake_page, node);
        uintptr_t offset = (uintptr_t)address - (uintptr_t)page->base;
        if (offset >= FAKE_PAGE_SIZE)
            continue;
        uint64_t words[4];
        size_t count = decode_store(machine, words);
        for (size_t i = 0; i < count && sim_check_context(page->context->model) == 0; i++)
            page->context->driver->store(page, (uint32_t)(offset + i * sizeof(*words)), words[i]);
        return true;
    }
    return false;
}

/* Any other fault happens again, under the handler that was there before. */
static void on_fault(int signal, siginfo_t *info, void *machine)
{
    int saved = errno;
    if (!store(info->si_addr, &((ucontext_t *)machine)->uc_mcontext))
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

    int rights = fake_unwatched ? PROT_READ | PROT_WRITE : PROT_NONE;
    long address =
        syscall(SYS_mmap, NULL, FAKE_PAGE_SIZE, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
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
