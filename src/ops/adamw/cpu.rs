impl crate::ops::cpu::Pass for super::AdamW {}
