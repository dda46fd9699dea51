"""The probe of NCCL and the questions to the driver, against a stand-in for both libraries."""

import os
import shutil
import subprocess
import sys

import pytest
from support.files import write

# One GPU that is plain memory. The variable FAULT says what goes wrong.
LIBRARIES = """
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
typedef struct { char internal[128]; } ncclUniqueId;
static int is(const char *fault) { return !strcmp(getenv("FAULT"), fault); }
int cuInit(unsigned flags) { return is("driver") ? 100 : 0; }
int cuGetErrorString(int status, const char **text) { *text = "no device"; return 0; }
int cuDeviceGet(int *device, int number) { *device = number; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = malloc(1); return 0; }
int cuCtxSetCurrent(void *context) { return !context; }
int cuMemAlloc_v2(void **at, size_t size) { *at = malloc(size); return 0; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemFree_v2(void *at) { free(at); return 0; }
const char *ncclGetErrorString(int status) { return "invalid usage"; }
int ncclGetUniqueId(ncclUniqueId *id) { memset(id, 0, 128); id->internal[127] = 7; return 0; }
int ncclCommInitRank(int **group, int size, ncclUniqueId id, int rank) {
    if (id.internal[127] != 7 || is("shared")) return 5;
    if (is("hang") && rank == 1) sleep(600);
    *group = malloc(sizeof(int));
    **group = size;
    return 0;
}
int ncclAllReduce(int *in, int *out, size_t count, int type, int op, int *group, void *stream) {
    *out = *in * *group + is("sum");
    return count != 1 || type != 2 || op != 0;
}
int ncclCommAbort(int *group) { return 0; }
"""
TWO_RANKS = """
import concurrent.futures, os, threading
from jupyter_mltrain.runtime import gpus
from jupyter_mltrain.runtime.frameworks.tensorflow import nccl
nccl._PROBE_SECONDS = 3 if os.environ["FAULT"] == "hang" else 120
barrier, values = threading.Barrier(2), [None, None]

def answer(rank):
    def gather(value):
        values[rank] = value
        barrier.wait()
        gathered = list(values)
        barrier.wait()
        return gathered
    return nccl.why_unusable(rank, ["worker-0", "worker-1"], gather)

[agreed] = set(concurrent.futures.ThreadPoolExecutor(2).map(answer, range(2)))
print(agreed or "NCCL works", "|", gpus.driver_problem() or "the driver works")
"""


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    folder = tmp_path_factory.mktemp("libraries")
    source = write(folder / "stand_in.c", LIBRARIES)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", source], check=True)
    from_pip = folder / "nvidia/nccl/lib"
    from_pip.mkdir(parents=True)
    shutil.copy(folder / "libcuda.so.1", from_pip / "libnccl.so.2")
    return str(folder)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("none", "NCCL works | the driver works"),
        ("shared", "invalid usage, which happens when two processes share a GPU"),
        ("hang", "a first sum took more than 3 s"),
        ("sum", "2 ones added up to 3"),
        ("driver", "CUDA's error 100 | NVIDIA's driver answers with error 100 (no device)"),
    ],
)
def test_every_process_learns_the_same_cause(libraries, fault, said):
    env = os.environ | {"FAULT": fault, "LD_LIBRARY_PATH": libraries, "PYTHONPATH": libraries}
    printed = subprocess.check_output([sys.executable, "-c", TWO_RANKS], env=env, text=True)
    assert said in printed
