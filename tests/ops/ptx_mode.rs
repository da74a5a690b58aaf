//! The kernels that no small model uses, on the real NVRTC's PTX. tests/product has the others.

use crate::emulator::{COVERED_BY_THE_OP_TESTS, Coverage, run_tests};

#[test]
#[ignore = "needs NVRTC"]
fn direct_calls_and_custom_ops_have_no_race() {
    let coverage = Coverage::new();
    run_tests(&["direct::", "custom::"], &coverage.variables());
    coverage.assert_includes(&COVERED_BY_THE_OP_TESTS);
}

#[test]
#[ignore = "needs NVRTC"]
fn attention_inside_a_chain_and_the_other_tunings_have_no_race() {
    run_tests(&["groups::a_chain_with_attention", "groups::every_tuning"], &Coverage::new().variables());
}
