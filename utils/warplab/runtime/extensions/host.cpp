// Carries Python's exceptions through an extension's host code, and turns a crash there into one.
#include <csignal>
#include <cstring>
#include <execinfo.h>
#include <pybind11/pybind11.h>
#include <vector>
#include <warplab_hooks.h>

namespace py = pybind11;
using Registrations = std::vector<std::function<std::shared_ptr<void>()>>;
using Handler = int (*)(const char*, const int64_t*, int);

namespace {
constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
constexpr int MOST_FRAMES = 64;

py::handle python;  // the object whose methods `ask` calls
Handler runtime_handler;
Registrations deferred;
struct sigaction previous[NSIG];

// Null while Python runs, since nothing may jump over its frames.
thread_local warplab::Guard* innermost;
thread_local struct { int signal, status, count; void* address; const char* text; void* frames[MOST_FRAMES]; } crash;

struct InPython {
    warplab::Guard* guard = std::exchange(innermost, nullptr);
    ~InPython() { innermost = guard; }
};

void leave_guard(int signal, void* address, const char* text = "", int status = 0) {
    if (!innermost) return;
    crash.signal = signal, crash.address = address, crash.text = text, crash.status = status;
    crash.count = backtrace(crash.frames, MOST_FRAMES);
    siglongjmp(innermost->point, 1);
}

void on_signal(int signal, siginfo_t* info, void*) {
    leave_guard(signal, info->si_addr);
    // It is not the extension's. The instruction runs again, under the handler that came before.
    sigaction(signal, &previous[signal], nullptr);
    previous[signal] = {};
    if (info->si_code <= 0) raise(signal);
}

void catch_signals() {
    // A stack that has overflowed has no room for the handler.
    stack_t stack;
    if (sigaltstack(nullptr, &stack) == 0 && stack.ss_flags & SS_DISABLE) {
        thread_local std::vector<char> room(1 << 18);
        stack = {room.data(), 0, room.size()};
        sigaltstack(&stack, nullptr);
    }
    struct sigaction ours = {}, before;
    ours.sa_sigaction = on_signal, ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int signal : SIGNALS)
        if (sigaction(signal, &ours, &before) == 0 && before.sa_sigaction != on_signal)
            previous[signal] = before;
}

// The calls that a destructor or the dynamic loader makes must not throw. Their faults wait.
int handle_runtime_call(const char* name, const int64_t* words, int count) {
    InPython in_python;
    int status = runtime_handler(name, words, count);
    bool may_throw = !strstr(name, "Register") && !strstr(name, "Free") && !strstr(name, "Destroy");
    if (status && may_throw && !std::uncaught_exceptions()) warplab::ask("raise_fault", {});
    return status;
}
}  // namespace

int64_t warplab::ask(const char* name, std::initializer_list<int64_t> words) {
    InPython in_python;
    py::gil_scoped_acquire lock;
    py::list arguments;
    for (int64_t word : words) arguments.append(word);
    py::object answer = python.attr(name)(*arguments);
    return answer.is_none() ? 0 : answer.cast<int64_t>();
}

void warplab::defer(Registrations::value_type registration) { deferred.push_back(registration); }

warplab::Guard::Guard() : outer(innermost), exceptions(std::uncaught_exceptions()) {
    thread_state = PyGILState_Check() ? PyThreadState_Get() : nullptr;
    catch_signals();
    ask("enter", {});
    innermost = this;
}

warplab::Guard::~Guard() noexcept(false) {
    innermost = outer;
    if (std::uncaught_exceptions() == exceptions) {
        ask("leave", {false});
        return;
    }
    // PyTorch leaves Python's error set while it throws, and a second throw would end the process.
    py::gil_scoped_acquire lock;
    py::error_scope kept;
    try {
        ask("leave", {true});
    } catch (py::error_already_set&) {
    }
}

void warplab::Guard::crashed() {
    if (thread_state && !PyGILState_Check()) PyEval_RestoreThread((PyThreadState*)thread_state);
    ask("raise_crash", {crash.signal, (int64_t)crash.address, (int64_t)crash.text, crash.status,
                        (int64_t)crash.frames, crash.count});
}

// The linker sends an extension's calls here. A macro that checks errors often ends in one.
extern "C" {
void __wrap_exit(int status) { leave_guard(0, nullptr, "", status), exit(status); }
void __wrap_abort() { leave_guard(SIGABRT, nullptr), abort(); }
void __wrap___assert_fail(const char* test, const char* file, unsigned line, const char* function) {
    leave_guard(SIGABRT, nullptr, test), __assert_fail(test, file, line, function);
}
}

PYBIND11_MODULE(warplab_host, m) {
    m.def("start", [](py::object answers, int64_t handler_slot) {
        python = answers.release();
        runtime_handler = std::exchange(*(Handler*)handler_slot, handle_runtime_call);
        backtrace(crash.frames, 1);  // It loads a library at first, which a signal handler cannot.
    });
    m.def("take_registrations", [] { return py::capsule(new Registrations(std::exchange(deferred, {}))); });
    // The operators exist for as long as the result does.
    m.def("register", [](py::capsule registrations) {
        using Libraries = std::vector<std::shared_ptr<void>>;
        auto* libraries = new Libraries;
        py::capsule result(libraries, [](void* all) { delete (Libraries*)all; });
        for (auto& each : *registrations.get_pointer<Registrations>()) libraries->push_back(each());
        return result;
    });
}
