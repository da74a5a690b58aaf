impl crate::ops::cpu::Stage for super::Forward {}
