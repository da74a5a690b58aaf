impl crate::ops::cpu::Stage for super::Overlap {}
impl crate::ops::cpu::Pass for super::Forward {}
impl crate::ops::cpu::Pass for super::Backward {}
