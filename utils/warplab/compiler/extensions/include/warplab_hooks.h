// What the edited copies of PyTorch's headers call. runtime/extensions/host.cpp defines it.
#pragma once
#include <csetjmp>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>

#pragma GCC visibility push(default)
namespace warplab {

// Calls the Python function of that name. Its exception passes through C++ unchanged.
int64_t ask(const char* name, std::initializer_list<int64_t> words);

// A TORCH_LIBRARY runs after its library is loaded, where an error does not end the process.
void defer(std::function<std::shared_ptr<void>()> registration);

// A call from Python or the dispatcher into the extension. A crash in it jumps back to `point`.
struct Guard {
    Guard();
    ~Guard() noexcept(false);
    void crashed();

    sigjmp_buf point;
    Guard* outer;
    void* thread_state;
    int exceptions;
};

template <class Call>
decltype(auto) guarded(Call&& call) {
    Guard guard;
    if (sigsetjmp(guard.point, 1)) guard.crashed();
    return call();
}

// Tells Python whose memory a pointer is, so that a kernel can be given it.
template <class Tensor, class Data>
Data* noted(const Tensor& tensor, Data* data) {
    if (data)
        ask("note", {(int64_t)tensor.storage().unsafeGetStorageImpl(), tensor.storage_offset(),
                     (int64_t)tensor.itemsize(), tensor.is_floating_point(), tensor.dim(),
                     (int64_t)tensor.sizes().data(), (int64_t)tensor.strides().data()});
    return data;
}

template <class Tensor>
bool is_on_device(const Tensor& tensor) {
    auto* impl = tensor.unsafeGetTensorImpl();
    return impl->is_cpu() && impl->has_storage() &&
           ask("is_on_device", {(int64_t)impl->storage().unsafeGetStorageImpl()});
}

template <class Tensor>
Tensor on_host(Tensor copy) {
    ask("move_to_host", {(int64_t)copy.storage().unsafeGetStorageImpl()});
    return copy;
}

}  // namespace warplab
#pragma GCC visibility pop
