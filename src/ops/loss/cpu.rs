impl crate::ops::cpu::Stage for super::Forward {}
impl crate::ops::cpu::Stage for super::Backward {}
