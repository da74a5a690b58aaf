#include "status.h"

namespace emulator {

static Status look_up(Status status, bool wants_name, const char** answer) {
    switch (status) {
        case SUCCESS: *answer = wants_name ? "CUDA_SUCCESS" : "no error"; return SUCCESS;
#define X(name, code, text) \
    case name: *answer = wants_name ? "CUDA_ERROR_" #name : text; return SUCCESS;
        EMULATOR_ERRORS(X)
#undef X
    }
    return INVALID_VALUE;
}

API cuGetErrorName(Status status, const char** name) { return look_up(status, true, name); }
API cuGetErrorString(Status status, const char** description) { return look_up(status, false, description); }

}  // namespace emulator
