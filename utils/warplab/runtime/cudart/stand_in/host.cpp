// Watch a program's host code: the sizes of its buffers, its clocks, its signals and its end.
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <dlfcn.h>
#include <link.h>
#include <map>
#include <mutex>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>
#include "forward.h"

namespace {
// A library may free what the program allocated. malloc's own header then no longer matches.
struct Buffer { size_t size, header; };
size_t header_of(uintptr_t start) { return reinterpret_cast<size_t*>(start)[-1] & ~size_t(7); }

constexpr size_t MAX_BUFFERS = 50000;
std::mutex lock;
// Never destroyed, since the program's destructors free memory too.
auto& buffers = *new std::map<uintptr_t, Buffer>;

void* note(void* pointer, size_t size) {
    uintptr_t start = (uintptr_t)pointer;
    std::lock_guard<std::mutex> held(lock);
    if (!pointer || buffers.size() >= MAX_BUFFERS) return pointer;
    buffers.erase(buffers.lower_bound(start), buffers.lower_bound(start + size));
    buffers[start] = {size, header_of(start)};
    return pointer;
}

void* forget(void* pointer) {
    std::lock_guard<std::mutex> held(lock);
    buffers.erase((uintptr_t)pointer);
    return pointer;
}

bool is_mapped(uintptr_t address, size_t size) {
    uintptr_t page = address & -getpagesize();
    return address + size >= address && !msync((void*)page, address + size - page, MS_ASYNC);
}

struct Search { uintptr_t address, below, above; };
_Unwind_Reason_Code find_frame(_Unwind_Context* frame, void* data) {
    Search& search = *static_cast<Search*>(data);
    uintptr_t edge = _Unwind_GetCFA(frame);
    (edge <= search.address ? search.below : search.above) = edge;
    return search.above ? _URC_END_OF_STACK : _URC_NO_REASON;
}

volatile sig_atomic_t last_signal;
void give_up(int) {
    const char text[] = "The program crashed, and its memory is too damaged to say where.\n";
    _exit(write(STDERR_FILENO, text, sizeof text - 1) ? 128 + last_signal : 1);
}

void on_signal(int number, siginfo_t* info, void* data) {
    // Python cannot answer if the crash has left the heap locked.
    last_signal = number;
    signal(SIGALRM, give_up);
    alarm(30);
    mcontext_t& state = static_cast<ucontext_t*>(data)->uc_mcontext;
#ifdef __x86_64__
    const int page_fault = 14;
    int access = state.gregs[REG_TRAPNO] == page_fault ? 1 + (state.gregs[REG_ERR] >> 1 & 1) : 0;
    forward("warplabSignal", number, info->si_addr, access, state.gregs[REG_RIP],
            state.gregs[REG_RSP], state.gregs, REG_RSP);
#else
    forward("warplabSignal", number, info->si_addr, 0, state.pc, state.sp, state.regs, 0);
#endif
    alarm(0);
}

enum Stopwatch { UNREAD, STARTED, AROUND_A_LAUNCH, EXPLAINED };
std::atomic<Stopwatch> stopwatch;
bool advance(Stopwatch from, Stopwatch to) { return stopwatch.compare_exchange_strong(from, to); }

template <class Time> Time reading(Time time) {
    if (!advance(UNREAD, STARTED) && advance(AROUND_A_LAUNCH, EXPLAINED)) forward("warplabStopwatch");
    return time;
}
}

extern "C" {
// How many bytes the host's buffer can have from `address` on. `wanted`, if it may have that many.
int64_t warplab_room_at(uintptr_t address, size_t wanted) {
    if (!is_mapped(address, 1)) return 0;
    {
        std::lock_guard<std::mutex> held(lock);
        auto after = buffers.upper_bound(address);
        if (after != buffers.begin()) {
            uintptr_t start = (--after)->first, end = start + after->second.size;
            if (address < end && is_mapped(start - 8, 8) && header_of(start) == after->second.header)
                return end - address;
        }
    }
    Search search = {address, 0, 0};
    _Unwind_Backtrace(find_frame, &search);
    if (search.below && search.above) return search.above - address;
    Dl_info info;
    ElfW(Sym)* symbol = nullptr;
    if (dladdr1((void*)address, &info, (void**)&symbol, RTLD_DL_SYMENT) && symbol && symbol->st_size)
        return (uintptr_t)info.dli_saddr + symbol->st_size - address;
    size_t low = 1, high = wanted;
    while (low < high) {
        size_t middle = high - (high - low) / 2;
        if (is_mapped(address, middle)) low = middle; else high = middle - 1;
    }
    return low;
}

void warplab_watch() {
    // A stack of its own, since the program's may be full.
    const size_t size = 8 << 20;
    stack_t stack = {malloc(size), 0, size};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = on_signal, action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT}) sigaction(number, &action, nullptr);
    atexit([] { forward("warplabExit"); });
}

void warplab_note_launch() { advance(STARTED, AROUND_A_LAUNCH); }

// The linker's --wrap sends the program's own calls here.
void* __wrap_malloc(size_t size) { return note(malloc(size), size); }
void* __wrap_calloc(size_t count, size_t size) { return note(calloc(count, size), count * size); }
void* __wrap_realloc(void* pointer, size_t size) { return note(realloc(forget(pointer), size), size); }
void __wrap_free(void* pointer) { free(forget(pointer)); }
void* __wrap__Znwm(size_t size) { return note(operator new(size), size); }
void* __wrap__Znam(size_t size) { return note(operator new[](size), size); }
void __wrap__ZdlPv(void* pointer) { operator delete(forget(pointer)); }
void __wrap__ZdaPv(void* pointer) { operator delete[](forget(pointer)); }
void __wrap__ZdlPvm(void* pointer, size_t) { __wrap__ZdlPv(pointer); }
void __wrap__ZdaPvm(void* pointer, size_t) { __wrap__ZdaPv(pointer); }
clock_t __wrap_clock() { return reading(clock()); }
int __wrap_clock_gettime(clockid_t id, timespec* time) { return reading(clock_gettime(id, time)); }
int __wrap_gettimeofday(timeval* time, void* zone) { return reading(gettimeofday(time, zone)); }
auto __wrap__ZNSt6chrono3_V212steady_clock3nowEv() { return reading(std::chrono::steady_clock::now()); }
auto __wrap__ZNSt6chrono3_V212system_clock3nowEv() { return reading(std::chrono::system_clock::now()); }
}
