//! The kernels that only the direct calls launch, on the real NVRTC's PTX. tests/product has the others.

use crate::emulator::{ptx_mode, run_tests};

#[test]
#[ignore = "needs NVRTC"]
fn the_direct_calls_have_no_race() {
    run_tests(&["direct::"], &[&ptx_mode()[..], &[("PPE_TEST_DEVICE", "cuda")]].concat());
}
