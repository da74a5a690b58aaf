impl crate::ops::cpu::Pass for super::Gradients {}
