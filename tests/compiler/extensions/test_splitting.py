import pytest

from warplab.compiler.extensions.splitting import CannotSplit, is_the_sources_fault, split

SOURCE = """\
#include <torch/extension.h>
#include <mma.h>
constexpr int N = 4;  // a brace } in a comment
int launches = 0;
struct Sum { float total; __device__ void add(float x) { total += __expf(x); } };
template <class T, int M = 2>
static __global__ void fill(T* x) {
#if N > 2
    printf("} <<< \\"");
#endif
}
void run(torch::Tensor x) {
    if (N < 5) fill<float, (N > 2)><<<dim3(1, 2), N>>>(
        x.data_ptr<float>());
}"""


def words(text):
    return [" ".join(line.split()) for line in text.split("\n")]


def test_each_half_keeps_its_own_part_on_the_same_lines():
    halves = split(SOURCE, is_alone=True)
    host, device = words(halves.host), words(halves.device)
    assert halves.templates == {"fill"} and len(host) == len(device) == SOURCE.count("\n") + 1
    assert host[:4] == [
        "#include <torch/extension.h>",
        "",
        "constexpr int N = 4;",
        "int launches = 0;",
    ]
    assert device[:4] == ["", "#include <mma.h>", "constexpr int N = 4;", ""]
    assert host[4] == "struct Sum { float total; __device__ void add(float x) ; };"
    assert host[6:11] == ["__global__ void fill(T* x)", "#if N > 2", "", "#endif", ";"]
    assert device[8] == words(SOURCE)[8] and not any(device[11:])
    assert host[12:14] == [
        "if (N < 5) (__cudaPushCallConfiguration(dim3(1, 2), N) ? (void)0 : fill<float, (N > 2)>(",
        "x.data_ptr<float>()));",
    ]


def test_an_edit_to_one_half_leaves_the_other_as_it_was():
    halves = split(SOURCE, True)
    assert split(SOURCE.replace('printf("}', 'printf("other words'), True).host == halves.host
    assert split(SOURCE.replace("dim3(1, 2)", "16"), True).device == halves.device


@pytest.mark.parametrize(
    "addition",
    [
        '#include "own.cuh"',
        "#include <thrust/sort.h>",
        "#ifdef __CUDACC__\n#endif",
        "#if TORCH_VERSION_MAJOR > 1\n#endif",
        "#define KERNEL(name) __global__ void name() {}",
        "void other() { auto f = [] __device__() {}; }",
        "void other() { fill<float>(nullptr); }",
        "void other(torch::Tensor x) { run<<<1, 1>>>(x); }",
        "void other() {",
    ],
)
def test_what_could_be_misread_is_left_to_nvcc(addition):
    with pytest.raises(CannotSplit):
        split(f"{SOURCE}\n{addition}", True)


def test_a_static_kernel_may_have_a_namesake_in_another_source():
    with pytest.raises(CannotSplit):
        split(SOURCE, is_alone=False)


@pytest.mark.parametrize(
    ("message", "is_certain"),
    [
        ('identifier "totl" is undefined', True),
        ("'count' was not declared in this scope", True),
        ('expected a ";"\n  line 3   x[0] = 1', True),
        ("'class at::Tensor' has no member named 'shape'", True),
        ("no source defines run(at::Tensor, int).", True),
        ("no source defines fill(float*).", False),
        ('identifier "launches" is undefined', False),
        ('identifier "printf" is undefined', False),
        ('identifier "C10_WARP_SIZE" is undefined', False),
        ("'threadIdx' was not declared in this scope", False),
        ("expected ';' before 'void'\n  line 3   __noinline__ void f() {}", False),
    ],
)
def test_only_the_usual_slips_are_reported_without_asking_nvcc(message, is_certain):
    assert is_the_sources_fault(message, SOURCE) == is_certain
